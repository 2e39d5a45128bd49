// The sum of relu(a w + b) over rows, with the diagonal of a's left half added.
module @layer {
  func.func public @main(%a: tensor<2x4xf64>) -> (tensor<2xf64> {jax.result_info = "result"}) {
    %w = stablehlo.constant dense<[[1.0, 0.0, 2.0, 0.0], [0.0, -1.0, 0.0, 1.0]]> : tensor<2x4xf64>
    %b = stablehlo.constant dense<"0x000000000000F03F0000000000000040"> : tensor<2xf64>
    %zero = stablehlo.constant dense<0.0> : tensor<f64>
    %0 = stablehlo.reshape %w : (tensor<2x4xf64>) -> tensor<4x2xf64>
    %1 = stablehlo.dot_general %a, %0, contracting_dims = [1] x [0] : (tensor<2x4xf64>, tensor<4x2xf64>) -> tensor<2x2xf64>
    %2 = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<2xf64>) -> tensor<2x2xf64>
    %3 = stablehlo.add %1, %2 : tensor<2x2xf64>
    %4 = call @relu(%3) : (tensor<2x2xf64>) -> tensor<2x2xf64>
    %5 = stablehlo.slice %a [0:2, 0:2] : (tensor<2x4xf64>) -> tensor<2x2xf64>
    %6 = stablehlo.iota dim = 0 : tensor<2x2xi32>
    %7 = stablehlo.transpose %6, dims = [1, 0] : (tensor<2x2xi32>) -> tensor<2x2xi32>
    %8 = stablehlo.compare EQ, %6, %7, SIGNED : (tensor<2x2xi32>, tensor<2x2xi32>) -> tensor<2x2xi1>
    %9 = "stablehlo.add"(%4, %5) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64> loc("layer.py":3:1)
    %10 = stablehlo.select %8, %9, %4 : tensor<2x2xi1>, tensor<2x2xf64>
    %11 = stablehlo.reduce(%10 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2x2xf64>, tensor<f64>) -> tensor<2xf64>
    return %11 : tensor<2xf64>
  }
  func.func private @relu(%x: tensor<2x2xf64>) -> tensor<2x2xf64> {
    %zero = stablehlo.constant dense<0.0> : tensor<2x2xf64>
    %0 = stablehlo.maximum %x, %zero : tensor<2x2xf64>
    return %0 : tensor<2x2xf64>
  }
}
