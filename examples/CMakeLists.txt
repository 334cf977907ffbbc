add_executable(example_actor cpp/actor.cc)
target_link_libraries(example_actor PRIVATE replayring::client)

if(REPLAYRING_TORCH)
  add_executable(example_learner cpp/learner.cc)
  target_link_libraries(example_learner PRIVATE replayring::torch)
endif()
