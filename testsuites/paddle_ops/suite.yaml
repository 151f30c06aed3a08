# Paddle's ops against NumPy, and its collectives on two cards, registered through CMake. It needs cmake and make.
preset: paddle
root: build
build: cmake -S .. -B .
disable:
  - {file: disable_ut_npu, model: "*910*"}
