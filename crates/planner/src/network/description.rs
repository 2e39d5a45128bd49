//! A tensor network as users give it: labels on tensors, and the labels' extents.

use std::collections::BTreeMap;
use std::path::Path;

use goalc_base::{Error, Result, files};
use hashbrown::HashMap;
use serde::Deserialize;

use crate::stored::describe;

/// The largest network. A tree holds one bit for each label at each node, so these two limits keep it near 200 MB.
const MAX_TENSORS: usize = 20_000;
const MAX_LABELS: usize = 40_000;

/// The structure of an einsum with any number of operands. It holds no values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Network {
    /// The distinct labels of each tensor, ascending.
    pub(super) inputs: Vec<Vec<usize>>,
    pub(super) output: Vec<usize>,
    pub(super) extents: Vec<u64>,
    pub(super) names: Vec<String>,
}

/// A network as its JSON file gives it. `size_dict` is cotengra's name for the extents.
#[derive(Deserialize)]
struct NetworkFile {
    inputs: Vec<Vec<FileLabel>>,
    output: Vec<FileLabel>,
    #[serde(alias = "size_dict")]
    sizes: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a label, which is a string or an integer")]
enum FileLabel {
    Text(String),
    Number(i64),
}

fn label_names(labels: Vec<FileLabel>) -> Vec<String> {
    let name = |label| match label {
        FileLabel::Text(text) => text,
        FileLabel::Number(number) => number.to_string(),
    };
    labels.into_iter().map(name).collect()
}

impl Network {
    /// A network from the labels of each tensor, those of the result, and the extent of every label.
    ///
    /// A label may be on any number of tensors.
    pub fn new<L: AsRef<str>>(inputs: &[Vec<L>], output: &[L], sizes: &[(L, u64)]) -> Result<Self> {
        if !(1..=MAX_TENSORS).contains(&inputs.len()) {
            let count = inputs.len();
            return Err(Error::rejected(format!("a network has 1 to {MAX_TENSORS} tensors, and this has {count}")));
        }
        let sizes: HashMap<&str, u64> = sizes.iter().map(|(label, extent)| (label.as_ref(), *extent)).collect();
        let mut network = Self { inputs: Vec::new(), output: Vec::new(), extents: Vec::new(), names: Vec::new() };
        let mut numbers: HashMap<&str, usize> = HashMap::new();
        for (tensor, names) in inputs.iter().enumerate() {
            let mut labels = Vec::new();
            for name in names.iter().map(L::as_ref) {
                let Some(&extent) = sizes.get(name).filter(|&&extent| extent > 0) else {
                    return Err(Error::rejected(format!("label `{name}` of input {tensor} needs a size of 1 or more")));
                };
                labels.push(*numbers.entry(name).or_insert_with(|| {
                    network.names.push(name.to_owned());
                    network.extents.push(extent);
                    network.names.len() - 1
                }));
            }
            labels.sort_unstable();
            labels.dedup();
            network.inputs.push(labels);
        }
        if numbers.len() > MAX_LABELS {
            let count = numbers.len();
            return Err(Error::rejected(format!("a network has at most {MAX_LABELS} labels, and this has {count}")));
        }
        for name in output.iter().map(L::as_ref) {
            let unknown = || Error::rejected(format!("output label `{name}` is repeated, or is on no input"));
            network.output.push(numbers.remove(name).ok_or_else(unknown)?);
        }
        Ok(network)
    }

    /// Reads `{"inputs": [[label]], "output": [label], "sizes": {label: extent}}`.
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path)?;
        let file: NetworkFile = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| Error::unreadable(format!("{} is not a network: {}", path.display(), describe(&cause))))?;
        let inputs: Vec<_> = file.inputs.into_iter().map(label_names).collect();
        Self::new(&inputs, &label_names(file.output), &Vec::from_iter(file.sizes))
            .map_err(|error| Error::rejected(format!("{}: {}", path.display(), error.message())))
    }
}
