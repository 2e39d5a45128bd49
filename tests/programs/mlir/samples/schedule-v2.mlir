"goal.schedule"() {ranks = 2, version = 2} : () -> ()

func.func @rank0() {
  %buffer0 = "goal.buffer"() {name = "a", role = "in", element = "f64", length = 8, row_shape = [4]} : () -> !goal.buffer_ref
  %buffer1 = "goal.buffer"() {name = "b", role = "out", element = "f64", length = 8, row_shape = [2]} : () -> !goal.buffer_ref
  %0 = "goal.strided"(%buffer0) {offset = 0, sizes = [2, 3], strides = [4, 1], lists = [[], [3, 0, 1]], start = 0, end = 6} : (!goal.buffer_ref) -> !goal.region_ref
  %op1 = "goal.send_data"(%0) {peer = 1, tag = 0} : (!goal.region_ref) -> !goal.token
  %1 = "goal.strided"(%buffer1) {offset = 2, sizes = [2, 3], strides = [1, 2], lists = [[], []], start = 0, end = 6} : (!goal.buffer_ref) -> !goal.region_ref
  %op2 = "goal.recv_data"(%1) {peer = 1, tag = 0} : (!goal.region_ref) -> !goal.token
  %2 = "goal.region"(%buffer1) {start = 2, end = 4} : (!goal.buffer_ref) -> !goal.region_ref
  %3 = "goal.strided"(%buffer0) {offset = 3, sizes = [2], strides = [4], lists = [[]], start = 0, end = 2} : (!goal.buffer_ref) -> !goal.region_ref
  "goal.ensure"(%2, %3) {owner = 1} : (!goal.region_ref, !goal.region_ref) -> ()
  %4 = "goal.strided"(%buffer0) {offset = 0, sizes = [2, 2], strides = [4, 3], lists = [[], []], start = 1, end = 3} : (!goal.buffer_ref) -> !goal.region_ref
  %5 = "goal.region"(%buffer1) {start = 0, end = 2} : (!goal.buffer_ref) -> !goal.region_ref
  %op3 = "goal.copy"(%4, %5) : (!goal.region_ref, !goal.region_ref) -> !goal.token
  %6 = "goal.region"(%buffer0) {start = 0, end = 8} : (!goal.buffer_ref) -> !goal.region_ref
  %7 = "goal.region"(%buffer1) {start = 0, end = 8} : (!goal.buffer_ref) -> !goal.region_ref
  %8 = "goal.region"(%buffer1) {start = 0, end = 0} : (!goal.buffer_ref) -> !goal.region_ref
  %9 = "goal.join"() : () -> !goal.token
  %op4 = "goal.exec"(%9, %6, %7, %8) {kernel = "gemm", arguments = ["in", "in", "out", 1.0000000000000001e-1, -1.2345678900000000e8], shapes = [[2, 4], [4, 2], [], [], []]} : (!goal.token, !goal.region_ref, !goal.region_ref, !goal.region_ref) -> !goal.token
  return
}

func.func @rank1() {
  %buffer0 = "goal.buffer"() {name = "a", role = "in", element = "f64", length = 12, row_shape = [4]} : () -> !goal.buffer_ref
  %buffer1 = "goal.buffer"() {name = "b", role = "out", element = "f64", length = 8, row_shape = [2]} : () -> !goal.buffer_ref
  %0 = "goal.strided"(%buffer0) {offset = 0, sizes = [2, 3], strides = [4, 1], lists = [[], [3, 0, 1]], start = 0, end = 6} : (!goal.buffer_ref) -> !goal.region_ref
  %op1 = "goal.send_data"(%0) {peer = 0, tag = 0} : (!goal.region_ref) -> !goal.token
  %1 = "goal.strided"(%buffer1) {offset = 2, sizes = [2, 3], strides = [1, 2], lists = [[], []], start = 0, end = 6} : (!goal.buffer_ref) -> !goal.region_ref
  %op2 = "goal.recv_data"(%1) {peer = 0, tag = 0} : (!goal.region_ref) -> !goal.token
  %2 = "goal.region"(%buffer1) {start = 2, end = 4} : (!goal.buffer_ref) -> !goal.region_ref
  %3 = "goal.strided"(%buffer0) {offset = 3, sizes = [2], strides = [4], lists = [[]], start = 0, end = 2} : (!goal.buffer_ref) -> !goal.region_ref
  "goal.ensure"(%2, %3) {owner = 0} : (!goal.region_ref, !goal.region_ref) -> ()
  %4 = "goal.strided"(%buffer0) {offset = 0, sizes = [3, 2], strides = [4, 3], lists = [[], []], start = 1, end = 3} : (!goal.buffer_ref) -> !goal.region_ref
  %5 = "goal.region"(%buffer1) {start = 0, end = 2} : (!goal.buffer_ref) -> !goal.region_ref
  %op3 = "goal.copy"(%4, %5) : (!goal.region_ref, !goal.region_ref) -> !goal.token
  %6 = "goal.region"(%buffer0) {start = 0, end = 8} : (!goal.buffer_ref) -> !goal.region_ref
  %7 = "goal.region"(%buffer1) {start = 0, end = 8} : (!goal.buffer_ref) -> !goal.region_ref
  %8 = "goal.region"(%buffer1) {start = 0, end = 0} : (!goal.buffer_ref) -> !goal.region_ref
  %9 = "goal.join"() : () -> !goal.token
  %op4 = "goal.exec"(%9, %6, %7, %8) {kernel = "gemm", arguments = ["in", "in", "out", 1.0000000000000001e-1, -1.2345678900000000e8], shapes = [[2, 4], [4, 2], [], [], []]} : (!goal.token, !goal.region_ref, !goal.region_ref, !goal.region_ref) -> !goal.token
  return
}
