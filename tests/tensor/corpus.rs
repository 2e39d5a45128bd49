//! Files that other projects wrote.

use goalc::tensor::{Form, ReadAs, ReadOptions};
use num_complex::Complex64;
use serde_json::Value;

use crate::corpus_folder::corpus;
use crate::oracle::nonzeros;

fn number(value: &Value) -> Complex64 {
    value.as_f64().map_or_else(|| Complex64::new(number(&value[0]).re, number(&value[1]).re), Complex64::from)
}

#[test]
#[ignore = "needs the corpus"]
fn every_file_gives_its_expected_figures() {
    let folder = corpus("formats");
    let cases: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    for (name, expected) in cases.as_object().unwrap() {
        let read = |options: ReadOptions| options.read(folder.join(name)).and_then(|entries| entries.assemble());
        let settled = match name.as_str() {
            "splatt/small4_zeroidx.tns" => Some(ReadOptions::new().index_bases(&[1, 1, 1, 0])),
            "pyttb/matrix.tns" => Some(ReadOptions::new().read_as(ReadAs::Rows)),
            _ => None,
        };
        assert_eq!(read(ReadOptions::new()).is_err(), settled.is_some(), "{name}");
        let tensor = read(settled.unwrap_or_default()).unwrap();
        assert_eq!(Value::from(tensor.shape()), expected["shape"], "{name}");
        assert_eq!(tensor.nnz(), expected["nnz"], "{name}");
        assert!(tensor.form() == Form::Dense || tensor.stored() == expected["stored"], "{name}");
        let weight = |at: &[u64]| (1..).zip(at).map(|(m, &index)| ((m * (index + 1)) as f64).cos()).product::<f64>();
        let probe = nonzeros(&tensor).iter().map(|(at, value)| value * weight(at)).sum();
        for (field, found) in [("sum", tensor.sum()), ("probe", probe)] {
            assert!(
                (found - number(&expected[field])).norm() <= 1e-12 * number(&expected["sum_abs"]).re,
                "{name} {field}"
            );
        }
    }
}
