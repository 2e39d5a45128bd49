//! The files that the manual and `--help` speak of, at small sizes.

use std::fs;
use std::path::Path;

use goalc::tensor::Tensor;

const MSCCL: &str = "<algo name='swap' ngpus='2' coll='allgather' inplace='1'>
<gpu id='0' i_chunks='0' o_chunks='2' s_chunks='0'><tb id='0' send='1' recv='1' chan='0'>
<step s='0' type='s' srcbuf='o' srcoff='0' dstbuf='o' dstoff='0' cnt='1' depid='-1'/>
<step s='1' type='r' srcbuf='o' srcoff='1' dstbuf='o' dstoff='1' cnt='1' depid='-1'/></tb></gpu>
<gpu id='1' i_chunks='0' o_chunks='2' s_chunks='0'><tb id='0' send='0' recv='0' chan='0'>
<step s='0' type='s' srcbuf='o' srcoff='1' dstbuf='o' dstoff='1' cnt='1' depid='-1'/>
<step s='1' type='r' srcbuf='o' srcoff='0' dstbuf='o' dstoff='0' cnt='1' depid='-1'/></tb></gpu>
</algo>";

const JAX: &str = "func.func @main(%arg0: tensor<13x13xf64>, %arg1: tensor<13x13xf64>, %arg2: tensor<13x13xf64>) -> tensor<13x13xf64> {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<13x13xf64>, tensor<13x13xf64>) -> tensor<13x13xf64>
  %1 = stablehlo.multiply %0, %arg2 : tensor<13x13xf64>
  return %1 : tensor<13x13xf64>
}";

const TEXTS: [(&str, &str); 9] = [
    ("classic.goal", "num_ranks 2\nrank 0 {\nl1: send 8b to 1\n}\nrank 1 {\nl1: recv 8b from 0\n}\n"),
    ("cluster.toml", "version = 1\nhosts = [0, 0]\n"),
    ("f.mlir", JAX),
    ("from_jax.mlir", JAX),
    ("msccl.xml", MSCCL),
    ("similar.ein", "G[i,j] = U[i,f] * U[j,f]\nr[i] = tanh(G[i,j])"),
    ("spgemm.ein", "C[i,k] = A[i,j] * B[j,k]"),
    ("transform.ein", "E[K,i,a] = Maux[K,i] * Mpao[i,a] * I[K,m,n] * C[m,i] * P[n,a]"),
    ("triangles.ein", "t = A[i,j] * A[j,k] * A[k,i]"),
];

const COPIES: [(&str, &str); 10] = [
    ("circuit.json", "tests/programs/samples/chain.json"),
    ("mine.goal", "examples/schedules/halo.goal"),
    ("mp2.ein", "examples/mp2/mp2.ein"),
    ("ring.goal", "schedules/tensor/multiply.goal"),
    ("topology.conf", "examples/topologies/topology.conf"),
    ("torus.toml", "examples/topologies/torus.toml"),
    ("water/B.npy", "examples/mp2/B.npy"),
    ("water/C.npy", "examples/mp2/C.npy"),
    ("water/e.npy", "examples/mp2/e.npy"),
    ("water/P.npy", "examples/mp2/C.npy"),
];

const MATRICES: &str = "A.gtn A.mtx B.mtx K.mtx a.mtx b.mtx counts.tns data/arg0.mtx data/arg1.mtx data/arg2.mtx graph.mtx \
                        graph.mtx.gz w.npy water/Maux.mtx water/Mpao.mtx words.mtx";

pub fn prepared() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let (checkout, path) = (Path::new(env!("CARGO_MANIFEST_DIR")), |name: &str| folder.path().join(name));
    ["data", "water"].iter().for_each(|name| fs::create_dir(path(name)).unwrap());
    for name in ["examples", "schedules", "tests"] {
        std::os::unix::fs::symlink(checkout.join(name), path(name)).unwrap();
    }
    TEXTS.iter().for_each(|(name, text)| fs::write(path(name), text).unwrap());
    COPIES.iter().for_each(|(name, original)| _ = fs::copy(checkout.join(original), path(name)).unwrap());
    let (rows, columns): (Vec<u32>, Vec<u32>) = (0..39).map(|at| (at / 3, at * 5 % 13)).unzip();
    let matrix = Tensor::from_coordinates(&[13, 13], &[&rows, &columns], vec![2.0; 39]).unwrap();
    MATRICES.split(' ').for_each(|name| matrix.write(path(name)).unwrap());
    Tensor::filled(&[13, 13, 13], 1.0).write(path("water/I.tns")).unwrap();
    Tensor::filled(&[13, 13, 13], 1.0).write(path("A.tns")).unwrap();
    Tensor::filled(&[20_000, 8], 1.0).write(path("U.npy")).unwrap();
    fs::write(path("edges.tns"), "0 1 1\n1 2 1\n").unwrap();
    fs::write(path("edges.csv"), "source,target\n0,1\n0,2\n1,2\n2,3\n").unwrap();
    fs::write(path("table.csv"), "1,2,3\n4,5,6\n7,8,9\n10,11,12\n").unwrap();
    folder
}
