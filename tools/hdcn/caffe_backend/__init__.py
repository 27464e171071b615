"""Real Caffe, run as a child process because its errors abort."""
