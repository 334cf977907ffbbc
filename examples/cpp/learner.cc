// A libtorch learner: n-step double DQN on a stream of slices. It publishes its weights for example_actor.
//
//   example_learner ADDRESS
//
// It runs until it is stopped, and rides out restarts of the server.
#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include "common.h"
#include "replayring/torch.h"

namespace example {
namespace {

namespace nn = torch::nn;
namespace rr = replayring;

constexpr int64_t kSteps = 4;
constexpr double kGamma = 0.99;
constexpr int kUpdatesPerVersion = 16;
constexpr int kUpdatesPerTarget = 128;

nn::Sequential MakeNetwork() {
  return nn::Sequential(nn::Linear(kObservations, kHidden), nn::ReLU(), nn::Linear(kHidden, kHidden), nn::ReLU(),
                        nn::Linear(kHidden, kActions));
}

// The slices are padded, so one that starts near its episode's end spans fewer than kSteps.
torch::Tensor Loss(const rr::TensorBatch& batch, nn::Sequential& online, nn::Sequential& target) {
  const torch::Tensor obs = batch.at("obs");
  const torch::Tensor acted = (batch.mask() & ~batch.is_last()).narrow(1, 0, kSteps);
  torch::Tensor goal;
  {
    const torch::NoGradGuard no_grad;
    const torch::Tensor rows = torch::arange(obs.size(0));
    const torch::Tensor span = acted.sum(1);
    const torch::Tensor next = obs.index({rows, span});
    const torch::Tensor value = target->forward(next).index({rows, online->forward(next).argmax(1)});
    const torch::Tensor rewards = batch.at("reward").narrow(1, 0, kSteps).masked_fill(~acted, 0);
    goal = (rewards * torch::pow(kGamma, torch::arange(kSteps))).sum(1) +
           (torch::pow(kGamma, span) * value).masked_fill(batch.is_terminal().index({rows, span}), 0);
  }
  const torch::Tensor chosen = online->forward(obs.select(1, 0)).gather(1, batch.at("action").narrow(1, 0, 1));
  // A slice that starts on a final observation has no action to learn about.
  return (torch::smooth_l1_loss(chosen.squeeze(1), goal, at::Reduction::None) * acted.select(1, 0)).mean();
}

// Takes over the weights that an earlier learner has published, and returns their version, or 0.
int64_t Resume(const rr::Client& client, const rr::Tensors& weights) {
  const absl::StatusOr<rr::Weights> published = client.Fetch("policy", /*newer_than=*/0, /*timeout=*/0);
  if (absl::IsDeadlineExceeded(published.status())) return 0;
  for (const auto& [name, tensor] : rr::ToTensors(OrExit(published).arrays)) weights.at(name).detach().copy_(tensor);
  return published->version;
}

void Learn(const rr::Client& client) {
  torch::set_num_threads(1);
  nn::Sequential online = MakeNetwork();
  nn::Sequential target = MakeNetwork();
  torch::optim::Adam optimizer(online->parameters(), /*defaults=*/1e-3);
  rr::Tensors weights;
  for (const auto& parameter : online->named_parameters()) weights[parameter.key()] = parameter.value();

  CreateTableIfMissing(client);
  const int64_t version = Resume(client, weights);
  std::cerr << "learning over " << client.transport() << ", from version " << version << " of the policy\n";
  rr::BatchStream stream =
      OrExit(client.Stream("cartpole", {.batch_size = 128, .length = kSteps + 1, .boundary = rr::Boundary::kPad}));
  for (int64_t update = 0;; ++update) {
    if (update % kUpdatesPerTarget == 0) {
      for (const auto& parameter : target->named_parameters()) {
        parameter.value().detach().copy_(weights[parameter.key()].detach());
      }
    }
    const torch::Tensor loss = Loss(OrExit(rr::Next(stream)), online, target);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    if (update % kUpdatesPerVersion == 0) OrExit(rr::Publish(client, "policy", weights));
  }
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) {
    std::cerr << "usage: example_learner ADDRESS\n";
    return 2;
  }
  example::Learn(example::OrExit(replayring::Connect(argv[1])));
}
