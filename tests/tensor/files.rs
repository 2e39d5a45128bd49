//! Reading and writing files.

use std::fs;
use std::path::{Path, PathBuf};

use goalc::ErrorKind;
use goalc::tensor::{DType, ReadOptions, Tensor};

use crate::oracle::*;

const MTX: &str = "%%MatrixMarket matrix coordinate real general\n";

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tensor/samples").join(name)
}

/// A tensor, or the error without the name of its temporary folder.
fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Tensor, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    Tensor::read(folder.path().join(name)).map_err(|error| {
        assert_eq!(error.kind(), ErrorKind::Unreadable, "{error}");
        error.to_string().replace(&format!("{}/", folder.path().display()), "")
    })
}

fn written(tensor: &Tensor, name: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    tensor.write(folder.path().join(name)).unwrap();
    fs::read(folder.path().join(name)).unwrap()
}

#[test]
fn random_tensors_read_back_from_every_format() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..240 {
        let mut random = Random::new(seed);
        let name = ["t.tns", "t.TNS.gz", "t.ttx", "t.mtx", "t.npy", "t.npy.gz", "t.npz", "t.gtn", "t.gtn.gz"]
            [seed as usize % 9];
        let shape = if name == "t.mtx" { vec![random.below(9), random.below(9)] } else { random.shape(4) };
        let (dtype, path) = (random.pick(&DTYPES), folder.path().join(name));
        let tensor = random.tensor(&shape, dtype);
        tensor.write(&path).unwrap();
        let back = ReadOptions::new().dtype(dtype).read(&path).and_then(|entries| entries.assemble());
        let back = back.unwrap_or_else(|error| panic!("{tensor:?}: {error}"));
        assert_eq!((back.shape(), back.dtype(), nonzeros(&back)), (&shape[..], dtype, nonzeros(&tensor)), "{name}");
    }
}

#[test]
fn long_files_keep_every_bit_on_any_number_of_threads() {
    let mut random = Random::new(0);
    let shape = [u64::MAX, 1000];
    let indices = shape.map(|extent| Vec::from_iter((0..70_000).map(|_| random.below(extent))));
    let values =
        (0..70_000).map(|_| f64::from_bits(random.below(0x7ff << 52) + 1) * random.pick(&[-1.0, 1.0])).collect();
    let tensor = Tensor::from_coordinates(&shape, &slices(&indices), values).unwrap();
    for (threads, name) in [(1, "t.mtx"), (3, "t.tns"), (2, "t.tns.gz"), (2, "t.gtn")] {
        let back = on_threads(threads, || read(name, written(&tensor, name))).unwrap();
        assert!(back.to_coordinates::<f64>().unwrap() == tensor.to_coordinates().unwrap(), "{name}");
    }
}

#[test]
fn a_matrix_reads_the_same_however_it_was_saved() {
    let spellings = [
        "1 2 1.5\n3 1 -20\n2 2 4\n",
        "\u{feff}1 2 1.5\r\n3 1 -20\r\n\r\n2 2 4",
        "1 2 1.5\r3 1 -20\r2 2 4\r",
        "Weights of edges\nrow,column,weight\n1,2,1.5\n3,1,-20\n2,2,4\n,,\n",
        "  1\t2\t+1.5e+000 # first\n3   1 -2.0D1\n2.0 2.0 4.\n",
        "\"1\";\"2\";\"1.5\"\n3;1;-20\n2;2;4\n",
        "0 1 1.5\n2 0 -20\n1 1 4\n",
        "2 3\n3 2\n1 2 1.5\n3 1 -20\n2 2 4\n",
        "2\n3 2\n1 2 1.5\n3 1 -20\n2 2 4\n",
        "sptensor\n2\n3 2\n3\n1 2 1.5\n3 1 -20\n2 2 4\n",
        "matrix\n2\n3 2\n0 1.5\n0 4\n-20 0\n",
        "%%MatrixMarket MATRIX Coordinate Real General\n% note\n\n3 2 4\n1 2 1\n3 1 -20\n2 2 4\n1 2 .5\n",
        "%%MatrixMarket matrix array real general\n3 2\n0\n0\n-20\n1.5\n4\n0\n",
    ];
    for text in spellings {
        let tensor = read("t.tns", text).unwrap();
        assert_eq!(
            (tensor.shape(), &tensor.to_dense().unwrap()[..]),
            (&[3, 2][..], &[0.0, 1.5, 0.0, 4.0, -20.0, 0.0][..]),
            "{text}"
        );
    }
}

#[test]
fn symmetric_files_gain_their_other_triangle_and_keep_their_diagonal() {
    let matrix = |kind: &str, body: &str| {
        read("t.mtx", format!("%%MatrixMarket matrix {kind}\n{body}")).unwrap().to_dense::<f64>().unwrap()
    };
    assert_eq!(matrix("coordinate real symmetric", "2 2 2\n1 1 5\n2 1 3\n"), [5.0, 3.0, 3.0, 0.0]);
    assert_eq!(matrix("coordinate integer skew-symmetric", "2 2 1\n2 1 3\n"), [0.0, -3.0, 3.0, 0.0]);
    assert_eq!(matrix("array real skew-symmetric", "2 2\n3\n"), [0.0, -3.0, 3.0, 0.0]);
    assert_eq!(matrix("coordinate pattern symmetric", "2 2 1\n2 1\n"), [0.0, 1.0, 1.0, 0.0]);
}

#[test]
fn malformed_text_is_refused_at_its_line() {
    let long = format!("{}1 1 oops\n", "1 1 1\n".repeat(200_000));
    let texts = [
        "".into(),
        format!("{MTX}2 2 3\n1 1 1\n2 2 1\n"),
        format!("{MTX}2 2 1\n1 1 1\n2 2 1\n"),
        format!("{MTX}2 2 2\n1 1 1\n2 2"),
        format!("{MTX}2 2 1\n3 1 1\n"),
        format!("{MTX}2 2 1\n0 1 1\n"),
        format!("{MTX}2 2 1\n1 1 1,5\n"),
        format!("{MTX}2 2 1\n1 1 1e999\n"),
        format!("{MTX}2 2 99999999999999\n1 1 1\n"),
        format!("{MTX}2 -2 1\n"),
        MTX.replace("general", "symmetric") + "2 3 0\n",
        MTX.replace("real", "quaternion"),
        "1 1 1\n1 1.5 1\n".into(),
        "1 1 1\n1 1 1 1\n".into(),
        "2\n2 2\n0 0 1\n2 2 1\n".into(),
        "i,j,value\n1,1,\n2,2,\n".into(),
        "1 ".repeat(70),
        long,
    ];
    insta::assert_snapshot!(texts.map(|text| read("t.tns", text).unwrap_err()).join("\n"));
}

#[test]
fn every_truncation_of_a_binary_file_is_refused() {
    let tensor = Random::new(0).entries(&[4, 3], 6, DType::F64);
    for name in ["t.gtn", "t.npy", "t.npz", "t.mtx.gz"] {
        let bytes = written(&tensor, name);
        (0..bytes.len()).for_each(|len| assert!(read(name, &bytes[..len]).is_err(), "{name} cut to {len} bytes"));
    }
}

#[test]
fn every_changed_byte_of_the_own_format_is_noticed() {
    let bytes = fs::read(sample("version1.gtn")).unwrap();
    for place in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[place] ^= 0x10;
        assert!(read("t.gtn", damaged).is_err(), "byte {place}");
    }
}

/// `samples/make.py` wrote all but `version1.gtn`.
#[test]
fn stored_samples_open() {
    let expected = [1.0, 0.0, 0.0, -2.0, 0.0, 3.0, 0.0, 0.0];
    let names = [
        "coo.npz",
        "csr.npz",
        "csc.npz",
        "bsr.npz",
        "dia.npz",
        "gcxs.npz",
        "fortran.npy",
        "swapped.npy",
        "half.npy",
        "version1.gtn",
    ];
    for name in names {
        let tensor = Tensor::read(sample(name)).unwrap();
        assert_eq!((tensor.shape(), &tensor.to_dense().unwrap()[..]), (&[2, 4][..], &expected[..]), "{name}");
    }
    assert_eq!(written(&Tensor::read(sample("csr.npz")).unwrap(), "t.gtn"), fs::read(sample("version1.gtn")).unwrap());
}

#[test]
fn tensors_that_are_written_in_several_pieces_read_back_whole() {
    let folder = tempfile::tempdir().unwrap();
    let values = Vec::from_iter((0..2_200_000).map(|place| f64::from(place % 7 / 6 * place)));
    let dense = Tensor::from_dense(&[2, 1_100_000], values.clone()).unwrap();
    let (rows, columns): (Vec<u64>, Vec<u64>) = (0..300_000).map(|place| (place % 3, place * 2)).unzip();
    let with_zeros = Tensor::from_coordinates(&[3, 600_000], &[&rows, &columns], values[..300_000].to_vec()).unwrap();
    for tensor in [dense.permute(&[1, 0]).unwrap(), with_zeros.permute(&[1, 0]).unwrap(), dense] {
        for name in ["a.mtx", "a.gtn", "a.npy", "a.npz"] {
            let path = folder.path().join(name);
            tensor.write(&path).unwrap();
            assert!(
                Tensor::read(&path).unwrap().to_dense::<f64>().unwrap() == tensor.to_dense::<f64>().unwrap(),
                "{name}"
            );
        }
    }
}
