// An actor without libtorch: it plays cart-pole with the learner's newest weights, and streams the steps in.
//
//   example_actor ADDRESS [--forever]
//
// Without --forever it ends, with 0, once its mean return reaches 200. It rides out restarts and crashes of the server.
#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <deque>
#include <functional>
#include <numeric>
#include <random>

#include "common.h"

namespace example {
namespace {

namespace rr = replayring;

using State = std::array<float, kObservations>;  // Position, velocity, angle, angular velocity.

constexpr int kTimeLimit = 500;
constexpr int kStepsPerVersion = 64;
constexpr double kExploration = 0.05;
constexpr size_t kEpisodesAveraged = 20;
constexpr double kGoal = 200;

volatile std::sig_atomic_t stopping = 0;

// One Euler step of the cart and pole of Barto, Sutton and Anderson (1983).
State Advance(const State& state, int64_t action) {
  constexpr float kGravity = 9.8F, kPoleMass = 0.1F, kMass = 1.1F, kHalfLength = 0.5F, kForce = 10, kSeconds = 0.02F;
  const auto [position, velocity, angle, spin] = state;
  const float sin = std::sin(angle), cos = std::cos(angle);
  const float push = ((action == 1 ? kForce : -kForce) + kPoleMass * kHalfLength * spin * spin * sin) / kMass;
  const float turn = (kGravity * sin - cos * push) / (kHalfLength * (4.0F / 3 - kPoleMass * cos * cos / kMass));
  const float acceleration = push - kPoleMass * kHalfLength * turn * cos / kMass;
  return {position + kSeconds * velocity, velocity + kSeconds * acceleration, angle + kSeconds * spin,
          spin + kSeconds * turn};
}

bool HasFallen(const State& state) { return std::abs(state[0]) > 2.4F || std::abs(state[2]) > 0.21F; }

std::vector<float> Linear(const rr::Arrays& weights, const std::string& layer, const std::vector<float>& input) {
  const rr::Array& bias = weights.at(layer + ".bias");
  const float* row = weights.at(layer + ".weight").data<float>();
  std::vector<float> output(bias.data<float>(), bias.data<float>() + bias.size());
  for (float& value : output) {
    value = std::inner_product(input.begin(), input.end(), row, value);
    row += input.size();
  }
  return output;
}

int64_t BestAction(const rr::Arrays& weights, const State& state) {
  std::vector<float> values(state.begin(), state.end());
  for (const char* layer : {"0", "2"}) {
    values = Linear(weights, layer, values);
    for (float& value : values) value = std::max(value, 0.0F);
  }
  values = Linear(weights, "4", values);
  return std::ranges::max_element(values) - values.begin();
}

// Whether the table has too few steps to sample from. That is so again after a crash before the first checkpoint.
bool LearnerNeedsSteps(const rr::Client& client) {
  const auto info = client.Info("cartpole", /*timeout=*/1);
  return info.ok() && info->steps < info->table.min_steps;
}

// Waits for the learner's next weights, unless the learner is itself waiting for the actors.
void AwaitNewer(const rr::Client& client, rr::Weights& policy) {
  while (stopping == 0 && !LearnerNeedsSteps(client)) {
    const absl::StatusOr<rr::Weights> fetched = client.Fetch("policy", /*newer_than=*/policy.version, /*timeout=*/1);
    if (absl::IsDeadlineExceeded(fetched.status()) || absl::IsUnavailable(fetched.status())) continue;
    policy = OrExit(fetched);
    return;
  }
}

// After a crash of the server, one call of a writer reports the lost steps and stores nothing. That call has to be
// repeated: if it were skipped, the steps before and after it would look like a transition that never happened.
void WriteDespiteLoss(const std::function<absl::Status()>& write) {
  absl::Status status = write();
  for (; absl::IsDataLoss(status); status = write()) std::clog << status << "\n";
  OrExit(status);
}

void Play(const rr::Client& client, bool forever) {
  CreateTableIfMissing(client);
  rr::Writer writer = OrExit(client.NewWriter("cartpole", 1));
  std::mt19937 random(std::random_device{}());
  rr::Weights policy;
  std::deque<double> returns(kEpisodesAveraged, 0);
  int64_t steps = 0;
  const auto mean_return = [&] { return std::reduce(returns.begin(), returns.end()) / kEpisodesAveraged; };

  for (size_t episodes = 1; stopping == 0 && (forever || mean_return() < kGoal); ++episodes) {
    State state;
    for (float& value : state) value = std::uniform_real_distribution(-0.05F, 0.05F)(random);
    int length = 0;
    for (; length < kTimeLimit && !HasFallen(state); ++length, ++steps) {
      // Random play fills the table. After that, waiting for each version keeps the actor in step with the learner.
      if (steps > CartPoleTable().min_steps && steps % kStepsPerVersion == 0) AwaitNewer(client, policy);
      const bool explore = policy.version == 0 || std::bernoulli_distribution(kExploration)(random);
      const int64_t action = explore ? static_cast<int64_t>(random() % kActions) : BestAction(policy.arrays, state);
      const float reward = 1;
      WriteDespiteLoss([&] {
        return writer.Append({{"obs", rr::Array::Of(state.data(), {1, kObservations})},
                              {"action", rr::Array::Of(&action, {1})},
                              {"reward", rr::Array::Of(&reward, {1})}});
      });
      state = Advance(state, action);
    }
    WriteDespiteLoss([&] {
      return writer.EndEpisode({{"obs", rr::Array::Of(state.data(), {1, kObservations})}},
                               {.is_terminal = HasFallen(state)});
    });
    returns.pop_front();
    returns.push_back(length);
    if (episodes % kEpisodesAveraged == 0) std::clog << steps << " steps: mean return " << mean_return() << "\n";
  }
  WriteDespiteLoss([&] { return writer.Close(); });
  if (stopping == 0) std::cout << "reached a mean return of " << kGoal << " after " << steps << " steps\n";
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const bool forever = argc == 3 && std::string_view(argv[2]) == "--forever";
  if (argc != 2 && !forever) {
    std::cerr << "usage: example_actor ADDRESS [--forever]\n";
    return 2;
  }
  std::signal(SIGTERM, [](int /*number*/) { example::stopping = 1; });  // So that it gives its lease back.
  example::Play(example::OrExit(replayring::Connect(argv[1])), forever);
}
