#include "core/utf8.hpp"

#include <unicode/ucnv.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

namespace plumbline::inline core {

const char* marked_encoding(std::string_view bytes) {
  UErrorCode status = U_ZERO_ERROR;
  return ucnv_detectUnicodeSignature(bytes.data(), static_cast<int32_t>(bytes.size()), nullptr, &status);
}

std::optional<std::string> to_utf8(std::string_view bytes, const char* encoding, InvalidBytes invalid) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter(ucnv_open(encoding != nullptr ? encoding : "UTF-8", &status));
  ucnv_setToUCallBack(converter.getAlias(),
                      invalid == InvalidBytes::escape ? UCNV_TO_U_CALLBACK_ESCAPE : UCNV_TO_U_CALLBACK_STOP,
                      UCNV_ESCAPE_C, nullptr, nullptr, &status);
  std::string text(bytes.size(), '\0');
  const auto convert = [&] {
    const int32_t needed_bytes =
        ucnv_toAlgorithmic(UCNV_UTF8, converter.getAlias(), text.data(), static_cast<int32_t>(text.size()),
                           bytes.data(), static_cast<int32_t>(bytes.size()), &status);
    text.resize(std::max(needed_bytes, 0));
  };
  if (!bytes.empty()) {
    convert();
  }
  if (status == U_BUFFER_OVERFLOW_ERROR) {
    status = U_ZERO_ERROR;
    convert();
  }
  return U_SUCCESS(status) != 0 ? std::optional(std::move(text)) : std::nullopt;
}

std::string escape_invalid_utf8(std::string_view text) {
  return boost::replace_all_copy(to_utf8(text, nullptr, InvalidBytes::escape).value(), std::string(1, '\0'),
                                 "\\x00");
}

}  // namespace plumbline::inline core
