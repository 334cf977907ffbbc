// The C++ structs of settings and queries must agree with their messages in replay.proto.
#include "core/request/settings.h"

#include <google/protobuf/text_format.h>

#include <set>

#include "core/request/describe.h"
#include "core/request/member_codec.h"
#include "core/request/query.h"
#include "core/request/reflection.h"
#include "core/request/table_members.h"
#include "tests/support/support.h"

namespace replayring::test {

// Converts to every type. The conversion is never defined, which an unnamed namespace would not allow.
struct Anything {
  template <typename T>
  operator T&() const;  // NOLINT(google-explicit-constructor)
};

namespace {

using absl::StatusCode;

// Counts a struct's members, as the number of values that its initializer can take.
template <typename Struct, typename... Values>
constexpr int CountMembers() {
  if constexpr (requires { Struct{Values()..., Anything()}; }) {
    return CountMembers<Struct, Values..., Anything>();
  } else {
    return sizeof...(Values);
  }
}

// `by_hand` are the fields of the message that stand for no member.
template <typename Struct, typename Wire>
void ExpectBound(std::set<std::string> by_hand = {}) {
  SCOPED_TRACE(std::string(Wire::descriptor()->name()));
  ForEachMember(Type<Struct>(), [&](auto member) { by_hand.emplace(member.name); });
  std::set<std::string> fields;
  for (const Setting* field : SettingsOf(*Wire::descriptor())) fields.insert(NameOf(*field));
  EXPECT_EQ(by_hand, fields) << "ForEachMember must list every field of the message";

  std::set<const void*> members;  // The fields of a `oneof` stand for one member.
  ForEachMember(Type<Struct>(), [&](auto member) {
    const Setting* const field = Wire::descriptor()->FindFieldByName(std::string(member.name));
    const void* const oneof = field->real_containing_oneof();
    members.insert(oneof != nullptr ? oneof : field);
  });
  EXPECT_EQ(std::ssize(members), CountMembers<Struct>()) << "ForEachMember must list every member of the struct";
}

TEST(SettingsTest, EveryMemberIsBoundToAFieldAndEveryFieldToAMember) {
  ExpectBound<Table, v1::Table>();
  ExpectBound<Field, v1::Field>();
  ExpectBound<Sampler, v1::Sampler>();
  ExpectBound<Prioritized, v1::Prioritized>();
  ExpectBound<Queue, v1::Queue>();
  ExpectBound<SamplesPerInsert, v1::SamplesPerInsert>();
  ExpectBound<Query, v1::Query>({"timeout_seconds"});
  ExpectBound<DrawRequest, v1::Draw>();
  ExpectBound<NamedSlices, v1::Read>();
  ExpectBound<TransitionRequest, v1::Transitions>();
  ExpectBound<Stack, v1::Stack>();
}

template <typename Options, typename... Parts>
int CountOptionsPassedTo() {
  int count = 0;
  (ForEachOption<Options, Parts>([&](auto /*member*/) { ++count; }), ...);
  return count;
}

TEST(SettingsTest, NoSampleOptionIsIgnored) {
  // The client itself uses `out`, `prefetch` and `timeout`, where a struct has them.
  EXPECT_EQ((CountOptionsPassedTo<SampleOptions, Query, DrawRequest>()), CountMembers<SampleOptions>() - 3);
  EXPECT_EQ((CountOptionsPassedTo<ReadOptions, Query>()), CountMembers<ReadOptions>() - 2);
  EXPECT_EQ((CountOptionsPassedTo<TransitionOptions, Query, DrawRequest, TransitionRequest>()),
            CountMembers<TransitionOptions>() - 2);
}

template <typename Wire>
Wire Parsed(const std::string& text) {
  Wire message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

v1::Table TableWith(const std::string& more) {
  return Parsed<v1::Table>("name: 't' fields {name: 'x' dtype: D_TYPE_INT8} num_envs: 2 capacity: 100 " + more);
}

std::string DifferenceOf(const std::string& existing, const std::string& wanted) {
  return DescribeDifference(Ok(DecodeTable(TableWith(existing))), Ok(DecodeTable(TableWith(wanted))));
}

TEST(SettingsTest, ATableKeepsEverySettingThroughItsMessage) {
  const v1::Table message = TableWith(R"(
      fields {name: "y" dtype: D_TYPE_FLOAT64 shape: [3, 4]} device: "cuda:1" min_steps: 5
      samplers {name: "p" prioritized {length: 6 boundary: BOUNDARY_PAD period: 7 history: 8 alpha: 0}}
      samplers {name: "q" queue {length: 9 period: 10 boundary: BOUNDARY_EPISODE history: 11 on_full: ON_FULL_DROP}}
      limiter {ratio: 12 unit: SAMPLE_UNIT_STEPS tolerance: 13})");
  const Table table = Ok(DecodeTable(message));
  EXPECT_EQ(table.fields.at(1), (Field{"y", DType::kFloat64, {3, 4}}));
  EXPECT_EQ(table.samplers.at(0), (Sampler{"p", Prioritized{6, {}, Boundary::kPad, 7, 8, 0}}));
  EXPECT_EQ(table.samplers.at(1), (Sampler{"q", Queue{9, 10, Boundary::kEpisode, 11, OnFull::kDrop}}));
  EXPECT_EQ(table.limiter, (SamplesPerInsert{12, SampleUnit::kSteps, 13}));
  v1::Table again;
  EncodeTable(table, again);
  EXPECT_EQ(again.SerializeAsString(), message.SerializeAsString());
}

TEST(SettingsTest, WhatAQueryLeavesOutHasItsDefault) {
  Query query;
  Ok(DecodeMembers(Parsed<v1::Query>("draw {seed: 0} transitions {} stack {frames: 2}"), query));
  const auto& draw = std::get<DrawRequest>(query.slices);
  EXPECT_EQ(draw.seed, std::optional<uint64_t>(0));
  EXPECT_FALSE(draw.boundary || draw.min_batch_size || query.length);
  EXPECT_EQ(query.stack.at(0).pad, StackPad::kRepeat);
  const TransitionRequest transitions = query.transitions.value_or(TransitionRequest{1, 0, ""});
  EXPECT_EQ(std::tuple(transitions.n_step, transitions.gamma, transitions.reward),
            std::tuple(std::optional<int64_t>(), 0.99, "reward"));
}

TEST(SettingsTest, ABadMessageIsRefusedWithThePlaceOfItsMistake) {
  for (const auto& [more, error] : std::vector<std::pair<std::string, std::string>>{
           {"fields {name: 'y'}", "fields[1]: dtype is missing"},
           {"fields {name: 'y' dtype: 14}", "fields[1]: dtype has the unknown value 14"},
           {"samplers {name: 'p' prioritized {boundary: -1}}", "samplers[0]: boundary has the unknown value -1"},
           {"samplers {name: 'p' prioritized {length: 0}}", "length must be from 1"},
           {"samplers {name: 'q' queue {period: 1}}", "length must be from 1"},
           {"samplers {name: 'p'}", "needs a kind"},
           {"limiter {}", "ratio must be"}}) {
    EXPECT_THAT(DecodeTable(TableWith(more)), Fails(StatusCode::kInvalidArgument, error));
  }
}

TEST(SettingsTest, TablesThatBehaveAlikeDoNotDiffer) {
  const std::string p = "samplers {name: 'p' prioritized {}}";
  const std::string q = "samplers {name: 'q' queue {length: 2 period: 2}}";
  const std::string spelled_out = q + "samplers {name: 'p' prioritized {length: 1 alpha: 0.6}}";
  EXPECT_EQ(DifferenceOf(p + q + "device: 'cuda'", spelled_out + "device: 'cuda:0'"), "");
  EXPECT_EQ(DifferenceOf("limiter {ratio: 1}", "limiter {ratio: 1 tolerance: -0.0}"), "");
  const auto hash = [](const std::string& more) { return LayoutHash(Ok(DecodeTable(TableWith(more)))); };
  EXPECT_EQ(hash(p + q), hash(spelled_out + "min_steps: 5"));
  EXPECT_NE(hash(p), hash("samplers {name: 'p' prioritized {alpha: 0.7}}"));
}

TEST(SettingsTest, ADifferenceIsToldAsOneWouldWriteItInPython) {
  const std::string p = "samplers {name: 'p' prioritized {n_step: 3}}";
  EXPECT_EQ(DifferenceOf(p, "samplers {name: 'p' queue {length: 2 period: 1}}"),
            R"(its sampler "p" is Prioritized(n_step=3, period=1, history=0, alpha=0.6), )"
            R"(not Queue(length=2, period=1, boundary="cross", history=0, on_full="block"))");
  EXPECT_EQ(DifferenceOf("", p), R"(it has no sampler "p")");
  EXPECT_EQ(DifferenceOf(p, ""), R"(it also has a sampler "p")");
  EXPECT_EQ(DifferenceOf("", "limiter {ratio: 1}"), "it has no limiter");
  EXPECT_EQ(DifferenceOf("limiter {ratio: 1}", ""),
            R"(its limiter is SamplesPerInsert(ratio=1, unit="slices", tolerance=0), not None)");
  EXPECT_EQ(DifferenceOf("", "device: 'cuda'"), R"(its device is "cpu", not "cuda:0")");
}

TEST(SettingsTest, AnOptionThatACallCannotUseIsRefused) {
  const auto database = Ok(Database::Create({.executor = std::make_shared<PlainThreads>(1)}));
  const Client client = Ok(internal::ConnectLocal(database, {}));
  EXPECT_THAT(client.Sample("t", {.batch_size = 1, .prefetch = 2}), Fails(StatusCode::kInvalidArgument, "prefetch"));
  EXPECT_THAT(client.SampleTransitions("t", {.batch_size = 1, .prefetch = 2}),
              Fails(StatusCode::kInvalidArgument, "prefetch"));
  EXPECT_THAT(client.Stream("t", {.batch_size = 1, .out = {{"x", Own<int8_t>({0}, {1, 1})}}}),
              Fails(StatusCode::kInvalidArgument, "`out`"));
}

}  // namespace
}  // namespace replayring::test
