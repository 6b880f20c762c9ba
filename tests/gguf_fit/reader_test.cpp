#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "gguf_fit/gguf_writer.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr uint32_t q4_k = 12;

GgufWriter sample(uint32_t version = 3, bool is_big_endian = false) {
  GgufWriter file(version, is_big_endian);
  const std::string inner = file.type(GgufType::u16) + file.length(2) + file.number(7, 4);
  return file.model("llama", {{"block_count", 2}})
      .count("general.alignment", 64)
      .counts("heads", {8, -1})
      .raw("small", file.type(GgufType::i8) + file.number(0xFE, 1))
      .raw("wide", file.type(GgufType::u64) + file.number(uint64_t{1} << 40, 8))
      .raw("real", file.type(GgufType::f64) + file.number(1, 8))
      .raw("nested", file.type(GgufType::array) + file.type(GgufType::array) + file.length(2) + inner + inner)
      .tokens(20)
      .tensor("token_embd.weight", {512, 20}, q4_k)
      .tensor("blk.0.norm.weight", {512}, 0, 64 * 90);
}

GgufWriter shard(uint64_t number, uint64_t count = 3) {
  GgufWriter file;
  return file.raw("split.no", file.type(GgufType::u16) + file.number(number, 2))
      .raw("split.count", file.type(GgufType::u16) + file.number(count, 2))
      .count("split.tensors.count", 3)
      .count("from", number)
      .tensor(fmt::format("blk.{}.weight", number), {8});
}

std::string refusal(const std::string& bytes) {
  return error_message([&] { parse_gguf({{"test.gguf", bytes}}); });
}

TEST(Gguf, EveryVersionAndByteOrderReadsAlike) {
  for (const uint32_t version : {1, 2, 3}) {
    for (const bool is_big_endian : {false, true}) {
      const Gguf file = sample(version, is_big_endian).parsed();
      EXPECT_EQ(file.version, version);
      EXPECT_EQ(file.is_big_endian, is_big_endian);
      EXPECT_EQ(file.text("general.architecture"), "llama");
      EXPECT_THAT(file.find("heads")->integers, ElementsAre(8, -1));
      EXPECT_THAT(file.find("small")->integers, ElementsAre(-2));
      EXPECT_THAT(file.find("wide")->integers, ElementsAre(int64_t{1} << 40));
      EXPECT_EQ(file.find("tokenizer.ggml.tokens")->length, 20);
      EXPECT_EQ(file.find_tensor("token_embd.weight")->bytes, 2 * 144 * 20);
      EXPECT_THAT(file.tensors.at(1).shape, ElementsAre(512, 1, 1, 1));
    }
  }
}

TEST(Gguf, TensorTypesHaveTheirPublishedBitsAWeight) {
  const std::map<uint32_t, double> bits{
      {0, 32},      {1, 16},      {2, 4.5},     {3, 5},       {6, 5.5},  {7, 6},       {8, 8.5},
      {9, 9},       {10, 2.625},  {11, 3.4375}, {12, 4.5},    {13, 5.5}, {14, 6.5625}, {15, 9.125},
      {16, 2.0625}, {17, 2.3125}, {18, 3.0625}, {19, 1.5625}, {20, 4.5}, {21, 3.4375}, {22, 2.5625},
      {23, 4.25},   {24, 8},      {25, 16},     {26, 32},     {27, 64},  {28, 64},     {29, 1.75},
      {30, 16},     {34, 1.6875}, {35, 2.0625}, {39, 4.25},   {40, 4.5}, {41, 1.125},  {42, 2.25}};
  for (const auto& [id, each] : bits) {
    EXPECT_EQ(GgufWriter().tensor("t", {256, 8}, id).parsed().tensors[0].bytes, 256 * each) << id;
  }
}

TEST(Gguf, EveryPrefixAsksForMoreBytesAndNeverForTooMany) {
  const std::string bytes = sample().bytes();
  const std::string_view lead = "its header takes at least ";
  for (int64_t size = 1; size < std::ssize(bytes); ++size) {
    std::string message = error_message([&] { parse_gguf({{"part.gguf", bytes.substr(0, size)}}); });
    ASSERT_THAT(message, HasSubstr("part.gguf is truncated")) << size;
    std::erase(message, ',');
    const int64_t least_bytes = std::stoll(message.substr(message.find(lead) + lead.size()));
    EXPECT_GT(least_bytes, size);
    EXPECT_LE(least_bytes, std::ssize(bytes));
  }
  EXPECT_THAT(refusal(""), HasSubstr("is empty"));
}

TEST(Gguf, AFileLongerThanTheBufferIsStreamed) {
  const ScratchFolder folder;
  const std::string header = sample().tokens(50000).text("long", std::string(300000, 'x')).bytes();
  const Gguf bare = read_gguf({folder.write("bare.gguf", header)});
  EXPECT_EQ(bare.find("tokenizer.ggml.tokens")->length, 50000);
  EXPECT_EQ(bare.tensors.at(1).bytes, 2048);
  EXPECT_FALSE(bare.is_whole);
  EXPECT_TRUE(read_gguf({folder.write("whole.gguf", header + std::string(64 * 91 + 2048, 0))}).is_whole);
  const auto cut = folder.write("cut.gguf", header.substr(0, 400000));
  EXPECT_THAT(error_message([&] { read_gguf({cut}); }), HasSubstr("cut.gguf is truncated"));
}

TEST(Gguf, OtherKindsOfFileAreNamed) {
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
              HasSubstr("Git LFS pointer"));
  EXPECT_THAT(refusal(GgufWriter().string(R"({"__metadata__":{}})")), HasSubstr("safetensors"));
  EXPECT_THAT(refusal("<!DOCTYPE html>"), HasSubstr("HTML"));
  EXPECT_THAT(refusal("tjgg...."), HasSubstr("before GGUF"));
  EXPECT_THAT(refusal("weights"), HasSubstr("not a GGUF file"));
  EXPECT_THAT(refusal(GgufWriter(4).bytes()), HasSubstr("version 4"));
}

TEST(Gguf, DamageIsNamedWithItsPlace) {
  const GgufWriter blank;
  const std::string start = "GGUF" + blank.number(3, 4);
  const std::string array = blank.type(GgufType::array);
  const std::string entry = blank.string("twice") + blank.type(GgufType::u8) + "1";
  const std::string level = array + blank.length(1);
  const std::map<std::string, std::string> faults{
      {"claims 1048577 tensors", start + blank.length(1048577) + blank.length(0)},
      {"claims 65537 metadata keys", start + blank.length(0) + blank.length(65537)},
      {"'twice' is repeated", start + blank.length(0) + blank.length(2) + entry + entry},
      {"65536 bytes in its key", sample().count(std::string(65536, 'k'), 1).bytes()},
      {"empty key", sample().count("", 1).bytes()},
      {"'k' has the unknown value type 13", sample().raw("k", blank.number(13, 4)).bytes()},
      {"67108865 bytes in a string",
       sample().raw("k", blank.type(GgufType::string) + blank.length(67108865)).bytes()},
      {"16777217 elements",
       sample().raw("k", array + blank.type(GgufType::u8) + blank.length(16777217)).bytes()},
      {"nests arrays", sample().raw("k", array + level + level + level + level + level).bytes()},
      {"power of two", sample().count("general.alignment", 48).bytes()},
      {"65 bytes in its name", sample().tensor(std::string(65, 't'), {1}).bytes()},
      {"'token_embd.weight' is repeated", sample().tensor("token_embd.weight", {1}).bytes()},
      {"5 dimensions", sample().tensor("t", {1, 1, 1, 1, 1}).bytes()},
      {"'t' has the unknown tensor type 31, at byte", sample().tensor("t", {256}, 31).bytes()},
      {"rows of 100 values", sample().tensor("t", {100}, q4_k).bytes()},
      {"more than 2^63 values", sample().tensor("t", {uint64_t{1} << 32, uint64_t{1} << 31}).bytes()},
      {"past 2^63 bytes", sample().tensor("t", {uint64_t{1} << 62}).bytes()},
      {"offset 32", sample().tensor("t", {1}, 0, 32).bytes()}};
  for (const auto& [words, bytes] : faults) {
    EXPECT_THAT(refusal(bytes), HasSubstr(words));
  }
}

TEST(Gguf, ShardsAreJoinedFromAnyOfThem) {
  const ScratchFolder folder;
  const auto first = folder.write("m-00001-of-00003.gguf", shard(0).bytes());
  const auto last = folder.write("m-00003-of-00003.gguf", shard(2).bytes());
  EXPECT_THAT(error_message([&] { read_gguf({first}); }), HasSubstr("m-00002-of-00003.gguf"));
  folder.write("m-00002-of-00003.gguf", shard(1).bytes());
  for (const Gguf& model :
       {read_gguf({first}), read_gguf({last}),
        parse_gguf({{"c", shard(2).bytes()}, {"a", shard(0).bytes()}, {"b", shard(1).bytes()}})}) {
    EXPECT_THAT(model.find("from")->integers, ElementsAre(0));
    ASSERT_EQ(model.tensors.size(), 3);
    EXPECT_EQ(model.tensors[2].name, "blk.2.weight");
  }
}

TEST(Gguf, ShardsThatDoNotBelongTogetherAreRefused) {
  const auto with_last = [](const GgufWriter& last) {
    return error_message(
        [&] { parse_gguf({{"a", shard(0).bytes()}, {"b", shard(1).bytes()}, {"c", last.bytes()}}); });
  };
  EXPECT_THAT(with_last(shard(1)), HasSubstr("both shard 2 of 3"));
  EXPECT_THAT(with_last(shard(2, 4)), HasSubstr("not shards of one model"));
  EXPECT_THAT(with_last(shard(2).tensor("extra", {1})), HasSubstr("hold 4 tensors"));
  EXPECT_THAT(with_last(shard(1).count("split.no", 2)), HasSubstr("'blk.1.weight' is repeated"));
  EXPECT_THAT(with_last(shard(2, 10000)), HasSubstr("limit of 9999"));
}

// The sanitizers are the other half of this test. --gtest_repeat goes on to new inputs.
TEST(GgufFuzz, ADamagedHeaderIsReadSoundlyOrRefused) {
  static std::mt19937 random(1);
  const std::vector<std::string> seeds{sample().bytes(), sample(1).bytes(), sample(3, true).bytes(),
                                       shard(0, 1).bytes()};
  constexpr int rounds = 10000;
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    try {
      const Gguf file = parse_gguf({{"fuzz", mutated(seeds[round % seeds.size()], random)}});
      for (const GgufTensor& tensor : file.tensors) {
        ASSERT_GE(tensor.bytes, 0);
        ASSERT_EQ(tensor.bytes % tensor.type->block_bytes, 0);
      }
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), HasSubstr("fuzz"));
      ++refused;
    }
  }
  EXPECT_GT(refused, rounds / 2);
  EXPECT_LT(refused, rounds * 0.95);
}

}  // namespace
}  // namespace plumbline
