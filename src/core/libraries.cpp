#include "core/libraries.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include "core/text.hpp"

// Libraries are queried through the dynamic loader, by their stable C interfaces. So the answer comes from
// the file that is loaded, not from the header that was compiled, and this layer links none of them.
namespace plumbline::inline core {
namespace {

std::string mpi_version(void* function) {
  // MPI_MAX_LIBRARY_VERSION_STRING is at most 8192 in the known ABIs.
  std::vector<char> text(32768);
  int length = 0;
  reinterpret_cast<int (*)(char*, int*)>(function)(text.data(), &length);
  return short_mpi_version(text.data());
}

std::string hdf5_version(void* function) {
  std::array<unsigned, 3> parts{};
  reinterpret_cast<int (*)(unsigned*, unsigned*, unsigned*)>(function)(parts.data(), &parts[1], &parts[2]);
  return fmt::format("{}.{}.{}", parts[0], parts[1], parts[2]);
}

std::string onednn_version(void* function) {
  const int* parts = reinterpret_cast<const int* (*)()>(function)();
  return fmt::format("{}.{}.{}", parts[0], parts[1], parts[2]);
}

int written_by(void* function) {
  int number = 0;
  reinterpret_cast<int (*)(int*)>(function)(&number);
  return number;
}

std::string cuda_version(void* function) {
  const int number = written_by(function);
  return fmt::format("{}.{}", number / 1000, number % 1000 / 10);
}

std::string dotted(size_t number) {
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

std::string nccl_version(void* function) { return dotted(written_by(function)); }
std::string returned_version(void* function) { return dotted(reinterpret_cast<size_t (*)()>(function)()); }

struct VersionedLibrary {
  const char* name;
  const char* symbol;
  std::string (*version)(void* function);
};

constexpr std::array<VersionedLibrary, 7> versioned_libraries{{
    {"MPI", "MPI_Get_library_version", mpi_version},
    {"HDF5", "H5get_libversion", hdf5_version},
    {"oneDNN", "dnnl_version", onednn_version},
    {"CUDA", "cudaRuntimeGetVersion", cuda_version},
    {"cuBLAS", "cublasLtGetVersion", returned_version},
    {"cuDNN", "cudnnGetVersion", returned_version},
    {"NCCL", "ncclGetVersion", nccl_version},
}};

/// These have no function that reports a version, so they are recognised by the start of their file's name.
constexpr std::array<std::pair<const char*, const char*>, 10> other_libraries{{
    {"Highway", "libhwy."},
    {"OpenMP", "libgomp."},
    {"OpenMP", "libomp."},
    {"OpenMP", "libiomp5."},
    {"Boost", "libboost_program_options."},
    {"fmt", "libfmt."},
    {"ICU", "libicuuc."},
    {"httplib", "libcpp-httplib."},
    {"C++", "libstdc++."},
    {"GPU", "libplumbline_cuda."},
}};

std::vector<std::filesystem::path> loaded_files() {
  std::vector<std::filesystem::path> files;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* list) {
        static_cast<decltype(files)*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &files);
  return files;
}

/// The program comes first, under an empty name. A module's symbols are found only through its own handle.
void* find_symbol(const std::vector<std::filesystem::path>& files, const char* name) {
  for (const std::filesystem::path& file : files) {
    if (void* handle = dlopen(file.empty() ? nullptr : file.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      void* symbol = dlsym(handle, name);
      dlclose(handle);
      if (symbol != nullptr) {
        return symbol;
      }
    }
  }
  return nullptr;
}

std::string line(std::string_view name, std::string_view version, const std::filesystem::path& file) {
  std::error_code failure;
  const std::filesystem::path real = std::filesystem::canonical(file, failure);
  return fmt::format("  {:8} {:17} {}\n", name, version, printable((failure ? file : real).string()));
}

}  // namespace

std::string describe_libraries() {
  const std::vector<std::filesystem::path> files = loaded_files();
  std::string text;
  for (const VersionedLibrary& library : versioned_libraries) {
    void* function = find_symbol(files, library.symbol);
    if (Dl_info holder{}; function != nullptr && dladdr(function, &holder) != 0) {
      text += line(library.name, library.version(function), holder.dli_fname);
    }
  }
  for (const auto& [name, prefix] : other_libraries) {
    for (const std::filesystem::path& file : files) {
      if (file.filename().string().starts_with(prefix)) {
        text += line(name, "", file);
      }
    }
  }
  return text;
}

std::string short_mpi_version(std::string_view text) {
  // MPICH writes "MPICH Version:", a tab or spaces, and the number.
  std::string start(text.substr(0, text.find_first_of(",\n")));
  std::replace(start.begin(), start.end(), '\t', ' ');
  std::vector<std::string> words = split(start, ' ');
  std::erase(words, "Version:");
  return join(words, " ");
}

}  // namespace plumbline::inline core
