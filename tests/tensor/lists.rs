//! Lists and tables as people bring them: each is read rightly, or refused with the option that settles it.

use std::fs;

use goalc::ErrorKind;
use goalc::runtime::{Communicator, Options};
use goalc::tensor::{DType, Ranks, ReadAs, ReadOptions, Tensor};

/// Reads a text alone and on three ranks, which must agree. An error is without the name of its temporary folder.
fn read(name: &str, text: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Tensor, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    let alone = options.read(&path).and_then(|entries| entries.assemble());
    let shared = Communicator::threads(3, &Options::default(), |world| {
        let mut ranks = Ranks::new(world);
        Ok(ranks.read(&path, options).and_then(|value| ranks.gather(&value)))
    });
    match (alone, shared.unwrap().swap_remove(0)) {
        (Ok(alone), Ok(shared)) => {
            assert_eq!((alone.shape(), alone.dtype()), (shared.shape(), shared.dtype()), "{name}");
            match alone.dtype() {
                DType::I64 => assert_eq!(alone.to_dense::<i64>().unwrap(), shared.to_dense::<i64>().unwrap()),
                _ => assert_eq!(alone.to_dense::<f64>().unwrap(), shared.to_dense::<f64>().unwrap()),
            }
            Ok(alone)
        }
        (Err(alone), Err(shared)) => {
            assert_eq!((alone.kind(), alone.message()), (ErrorKind::Unreadable, shared.message().trim_end()));
            Err(alone.message().replace(&format!("{}/", folder.path().display()), ""))
        }
        (alone, shared) => panic!("{name}: {alone:?} alone, but {shared:?} on ranks"),
    }
}

#[track_caller]
fn assert_reads(name: &str, text: &str, options: &ReadOptions, shape: &[u64], elements: &[f64]) {
    let tensor = read(name, text, options).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    assert_eq!((tensor.shape(), &tensor.to_dense::<f64>().unwrap()[..]), (shape, elements), "{text:?}");
}

#[test]
fn edges_under_a_title_that_says_so_are_a_square_matrix() {
    let lists = [
        ("snap.txt", "# Directed graph\n# Nodes: 3 Edges: 3\n# FromNodeId\tToNodeId\n0\t1\n0\t2\n1\t2\n"),
        ("gephi.csv", "\u{feff}Source,Target\r\n1,2\r\n1,3\r\n2,3\r\n"),
        ("weighted.csv", "src;dst;weight\n0;1;1\n0;2;1\n1;2;1\n"),
        ("units.csv", "source,target\nnode,node\n0,1\n0,2\n1,2\n"),
        ("frame.csv", ",source,target\n0,0,1\n1,0,2\n2,1,2\n"),
        ("numbered.csv", "id,node_1,node_2\n7,0,1\n8,0,2\n9,1,2\n"),
        ("prose.txt", "An edge list\n0 1\n0 2\n1 2\n"),
        ("dag.edges", "0 1\n0 2\n1 2\n"),
        ("dag.tns", "% u v\n0 1\n0 2\n1 2\n"),
    ];
    for (name, text) in lists {
        assert_reads(name, text, &ReadOptions::new(), &[3, 3], &[0., 1., 1., 0., 0., 1., 0., 0., 0.]);
    }
}

#[test]
fn clear_lists_need_no_option() {
    let matrices = [
        ("pandas.csv", "Unnamed: 0,row,col,value\n0,0,1,2\n1,1,0,3\n"),
        ("r.csv", "\"\",\"i\",\"j\",\"x\"\n\"1\",1,2,2\n\"2\",2,1,3\n"),
        ("r.txt", "\"i\" \"j\" \"x\"\n\"1\" 1 2 2\n\"2\" 2 1 3\n"),
        ("ratings.csv", "userId,movieId,rating\n1,2,2\n2,1,3\n"),
        ("savetxt.txt", "# i j value\n1.0e+00 2.0e+00 2.0e+00\n2.0e+00 1.0e+00 3.0e+00\n"),
        ("reals.txt", "1 2 2.0\n2 1 3\n"),
        ("halves.txt", "1 2 2\n2 1 1.5\n2 1 1.5\n"),
        ("units.csv", "row,col,value\n-,-,-\n1,2,2\n2,1,3\n"),
        ("blank_units.csv", "row,col,value\n,,kg\n1,2,2\n2,1,3\n"),
        ("integers.tns", "1 2 2\n2 1 3\n"),
        ("float.mtx", "%%MatrixMarket matrix coordinate float general\n2 2 2\n1 2 2\n2 1 3\n"),
    ];
    let options = ReadOptions::new();
    for (name, text) in matrices {
        assert_reads(name, text, &options, &[2, 2], &[0., 2., 3., 0.]);
    }
    assert_reads("pattern.csv", "i,j,k\n1,1,2\n1,2,1\n", &options, &[1, 2, 2], &[0., 1., 1., 0.]);
    assert_reads("vector.csv", "index,count\n1,4\n3,5\n", &options, &[3], &[4., 0., 5.]);
    assert_reads("column.tns", "matrix\n2\n2 1\n4\n5\n", &options, &[2, 1], &[4., 5.]);
    let banner = "%%MatrixMarket matrix coordinate integer general\n";
    assert_reads("vector.ttx", &format!("{banner}3 1\n2 7\n"), &options, &[3], &[0., 7., 0.]);
    assert_reads("cube.ttx", &format!("{banner}1 2 1 1\n1 2 1 7\n"), &options, &[1, 2, 1], &[0., 7.]);
}

#[test]
fn ambiguous_files_are_refused_and_an_option_settles_them() {
    let read_as = |kind| ReadOptions::new().read_as(kind);
    let toolbox = "matrix\n2\n2 3\n1\n4\n2\n5\n3\n6\n";
    let cases: [(_, _, _, &[u64], &[f64]); 17] = [
        ("dag.tns", "0 1 1\n0 2 1\n1 2 1\n", ReadOptions::new().index_base(0), &[2, 3], &[0., 1., 1., 0., 0., 1.]),
        ("splatt.tns", "1 0 1.5\n2 1 2.5\n", ReadOptions::new().index_bases(&[1, 0]), &[2, 2], &[1.5, 0., 0., 2.5]),
        ("size.tns", "2 2 2\n1 1 1.5\n1 2 2.5\n", read_as(ReadAs::Sized), &[2, 2], &[1.5, 2.5, 0., 0.]),
        ("entry.tns", "2 2 2\n1 1 1.5\n1 2 2.5\n", read_as(ReadAs::Entries), &[2, 2], &[1.5, 2.5, 0., 2.]),
        ("zero.txt", "# from 0\n1 1 2 1\n0 0 1 1.5\n", read_as(ReadAs::Sized), &[1, 1, 2], &[0., 1.5]),
        ("shape.txt", "1 3\n1 1 1.5\n1 2 2.5\n", read_as(ReadAs::Sized), &[1, 3], &[1.5, 2.5, 0.]),
        ("bare.mtx", "2 2 2\n1 1\n2 1\n", read_as(ReadAs::Sized), &[2, 2], &[1., 0., 1., 0.]),
        ("table.csv", "1,2,3\n4,5,6\n", read_as(ReadAs::Rows), &[2, 3], &[1., 2., 3., 4., 5., 6.]),
        ("table.txt", "1.0 2.0\n4.0 5.0\n7.0 8.0\n", read_as(ReadAs::Columns), &[2, 3], &[1., 4., 7., 2., 5., 8.]),
        ("reals.csv", "a,b\n0.5,2\n4,5\n", read_as(ReadAs::Rows), &[2, 2], &[0.5, 2., 4., 5.]),
        ("frame.csv", ",0,1\n0,1,2\n1,4,5\n", read_as(ReadAs::Rows), &[2, 2], &[1., 2., 4., 5.]),
        ("column.txt", "0.5\n2\n", read_as(ReadAs::Rows), &[2], &[0.5, 2.]),
        ("counts.txt", "1 1 7\n1 2 8\n", read_as(ReadAs::Entries), &[1, 2], &[7., 8.]),
        ("pairs.txt", "0 1\n1 1\n", read_as(ReadAs::Edges), &[2, 2], &[0., 1., 0., 1.]),
        ("facts.tsv", "1\t1\t2\n1\t2\t2\n", read_as(ReadAs::Pattern), &[1, 2, 2], &[0., 1., 0., 1.]),
        ("matlab.tns", toolbox, read_as(ReadAs::Columns), &[2, 3], &[1., 2., 3., 4., 5., 6.]),
        ("pyttb.tns", toolbox, read_as(ReadAs::Rows), &[2, 3], &[1., 4., 2., 5., 3., 6.]),
    ];
    let refusals = cases.map(|(name, text, options, shape, elements)| {
        assert_reads(name, text, &options, shape, elements);
        read(name, text, &ReadOptions::new()).unwrap_err()
    });
    insta::assert_snapshot!(refusals.join("\n"));
}

#[test]
fn a_cell_without_a_number_never_drops_its_line() {
    let rows = ReadOptions::new().read_as(ReadAs::Rows);
    for (text, cause) in [
        ("a,b,c\n,2,3\n4,5,6\n", "line 2: an empty field"),
        ("a,b,c\n#DIV/0!,2,3\n4,5,6\n", "line 2: `#DIV/0!`"),
        ("1,2,3\n#a comment\n#N/A,5,6\n", "line 3: `#N/A`"),
        ("1,2,#REF!\n4,5,#REF!\n", "line 1: `#REF!`"),
    ] {
        let message = read("t.csv", text, &rows).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
    assert_reads("t.csv", "a,b\n-,-\n1,2\n", &rows, &[1, 2], &[1., 2.]);
}

#[test]
fn no_integer_is_rounded() {
    const ODD: i64 = (1 << 53) + 1;
    let banner = |field: &str| format!("%%MatrixMarket matrix coordinate {field} general\n1 3 3\n");
    let entries = format!("1 1 {ODD}\n1 2 -4\n\"1\" 3 {}\n", i64::MIN + 1);
    let texts = [entries.clone(), banner("integer") + &entries, format!("tensor\n1\n3\n{ODD} -4 {}\n", i64::MIN + 1)];
    for text in texts {
        let tensor = read("t.tns", text, &ReadOptions::new()).unwrap();
        assert_eq!((tensor.dtype(), tensor.to_dense().unwrap()), (DType::I64, vec![ODD, -4, i64::MIN + 1]));
    }
    let long = "1 1\n".repeat(100_000) + &format!("2 {ODD}\n");
    assert_eq!(read("t.tns", long, &ReadOptions::new()).unwrap().to_dense::<i64>().unwrap(), [100_000, ODD]);
    let as_type = |dtype| ReadOptions::new().dtype(dtype);
    assert_eq!(read("t.tns", format!("1 {ODD}.0\n"), &as_type(DType::I64)).unwrap().to_dense::<i64>().unwrap(), [ODD]);

    // These are not integers, or are not rounded.
    for text in [banner("real") + &entries, format!("1 {ODD}.0\n"), format!("1 {}\n2 0.5\n", 1u64 << 63)] {
        assert_eq!(read("t.tns", text, &ReadOptions::new()).unwrap().dtype(), DType::F64);
    }

    let file = tempfile::Builder::new().suffix(".npy").tempfile().unwrap();
    Tensor::filled(&[1], ODD).write(&file).unwrap();
    let refusals = [
        read("t.tns", format!("1 {ODD}\n2 0.5\n"), &ReadOptions::new()),
        read("t.tns", format!("1 {}\n", u64::MAX), &ReadOptions::new()),
        read("t.tns", &entries, &as_type(DType::F64)),
        read("t.tns", "1 16777217\n", &as_type(DType::F32)),
        read("t.npy", fs::read(&file).unwrap(), &as_type(DType::F64)),
    ];
    insta::assert_snapshot!(refusals.map(Result::unwrap_err).join("\n"));
}

#[test]
fn other_kinds_of_file_are_named() {
    let utf_16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let files = [
        ("m.zip", include_bytes!("samples/archive.zip").to_vec()),
        ("m.tar", [&b"m.mtx"[..], &[0; 252], b"ustar\x0000"].concat()),
        ("m.mtx.bz2", b"BZh91AY&SY\x01".to_vec()),
        ("m.mat", b"MATLAB 5.0 MAT-file, Platform: posix".to_vec()),
        ("marked.tns", utf_16("\u{feff}1 1 1\n")),
        ("unmarked.tns", utf_16("1 1 1\n")),
        ("FCIDUMP", b" &FCI NORB=2,NELEC=2,MS2=0,\n  ORBSYM=1,1,\n &END\n 0.67 1 1 1 1\n".to_vec()),
        ("g.col", ("c a comment\n".repeat(30) + "p edge 3 2\ne 1 2\ne 2 3\n").into()),
        ("f.cnf", b"p cnf 3 1\n1 2 0\n".to_vec()),
        ("first.csv", b"value,row,col\n5,1,1\n".to_vec()),
    ];
    let refusals = files.map(|(name, bytes)| read(name, bytes, &ReadOptions::new()).unwrap_err());
    insta::assert_snapshot!(refusals.join("\n"));
}

#[test]
fn ranks_compare_the_contents_of_their_copies() {
    let folder = tempfile::tempdir().unwrap();
    let start = "1 1.0\n".repeat(100_000);
    for (last_line, is_same) in [("2 1.0\n", true), ("2 3.0\n", false)] {
        let copies = [("a.tns", "2 1.0\n"), ("b.tns", last_line)].map(|(name, last_line)| {
            fs::write(folder.path().join(name), start.clone() + last_line).unwrap();
            folder.path().join(name)
        });
        let outcomes = Communicator::threads(2, &Options::default(), |world| {
            let mut ranks = Ranks::new(world);
            Ok(ranks.read(&copies[world.rank()], &ReadOptions::new()).and_then(|value| ranks.gather(&value)))
        });
        for outcome in outcomes.unwrap() {
            match outcome {
                Ok(tensor) => assert!(is_same && tensor.to_dense::<f64>().unwrap() == [100_000.0, 1.0]),
                Err(error) => assert!(!is_same && error.message().contains("different files for"), "{error}"),
            }
        }
    }
}
