//! What the titles of a table's columns say about them, such as `source,target` or `i j value`. For `headerless`.

/// The titles of the two ends of a graph's edge.
const ENDPOINTS: &[[&str; 2]] = &[
    ["source", "target"],
    ["source", "destination"],
    ["source", "dest"],
    ["origin", "destination"],
    ["src", "dst"],
    ["src", "dest"],
    ["src", "tgt"],
    ["from", "to"],
    ["head", "tail"],
    ["parent", "child"],
    ["u", "v"],
    ["node1", "node2"],
    ["nodea", "nodeb"],
    ["vertex1", "vertex2"],
    ["id1", "id2"],
];
/// The titles of indices. A number may follow, as in `mode2`.
const INDICES: &[&str] = &[
    "i",
    "j",
    "k",
    "l",
    "row",
    "col",
    "column",
    "index",
    "idx",
    "mode",
    "dim",
    "head",
    "relation",
    "tail",
    "subject",
    "predicate",
    "object",
    "user",
    "item",
];
const VALUES: &[&str] = &["value", "values", "val", "v", "weight", "w", "data", "count", "rating", "score", "entry"];
/// Endings that change nothing in a title's meaning, as in SNAP's `FromNodeId`. They are removed in this order.
const SUFFIXES: &[&str] = &["id", "idx", "index", "node", "vertex"];

/// What the titles show. With the default, they show nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Columns {
    /// Whether the first column only labels the lines.
    pub has_row_labels: bool,
    /// Whether the first two of the others are the ends of an edge.
    pub is_graph: bool,
    /// How many of the last columns hold the value: none in a pattern, two if it is complex.
    pub value_parts: Option<usize>,
    /// Whether the value stands before an index.
    pub has_misplaced_value: bool,
}

impl Columns {
    pub fn of(titles: &[&str]) -> Self {
        let titles: Vec<String> = titles.iter().map(|title| normalised(title)).collect();
        let titles: Vec<&str> = titles.iter().map(String::as_str).collect();
        match titles[..] {
            // R and pandas leave the labels without a title, and pandas makes one up when it reads such a file.
            ["" | "unnamed0", ref rest @ ..] => Self { has_row_labels: true, ..Self::without_labels(rest) },
            ["id" | "index", first, second, ..] if are_endpoints(first, second) || first == "row" => {
                Self { has_row_labels: true, ..Self::without_labels(&titles[1..]) }
            }
            _ => Self::without_labels(&titles),
        }
    }

    /// Whether the titles say what the columns hold, and not only whether the first has labels.
    pub fn are_known(&self) -> bool {
        self.value_parts.is_some() || self.is_graph || self.has_misplaced_value
    }

    fn without_labels(titles: &[&str]) -> Self {
        let is_graph = matches!(titles, [first, second] | [first, second, _] if are_endpoints(first, second));
        let are_indices = |titles: &[&str]| match titles {
            [first, second] if are_endpoints(first, second) => true,
            _ => !titles.is_empty() && titles.iter().all(|title| is_index(title)),
        };
        let value_parts = match titles {
            [.., "re" | "real", "im" | "imag"] => Some(2),
            [_, _, ..] if are_indices(titles) => Some(0),
            [_, .., last] if VALUES.contains(last) => Some(1),
            // A graph's third column may as well be a time or a label.
            [indices @ .., _] if !is_graph && are_indices(indices) => Some(1),
            _ => None,
        };
        let has_misplaced_value =
            matches!(titles, [first, rest @ ..] if VALUES.contains(first) && are_indices(rest)) && !is_graph;
        Self { has_row_labels: false, is_graph, value_parts, has_misplaced_value }
    }
}

/// Whether a line of prose, in lower case, says that a list of edges follows.
pub fn announces_edges(text: &str) -> bool {
    let letters: String = text.chars().filter(|letter| letter.is_alphabetic()).collect();
    letters == "edges" || letters.contains("edgelist") || letters.contains("listofedges")
}

fn normalised(title: &str) -> String {
    let letters: String = title.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect();
    let mut stem = letters.as_str();
    for suffix in SUFFIXES {
        stem = stem.strip_suffix(suffix).filter(|rest| !rest.is_empty()).unwrap_or(stem);
    }
    stem.to_owned()
}

fn are_endpoints(first: &str, second: &str) -> bool {
    ENDPOINTS.contains(&[first, second]) || ENDPOINTS.contains(&[second, first])
}

fn is_index(title: &str) -> bool {
    INDICES.contains(&title.trim_end_matches(|letter: char| letter.is_ascii_digit()))
}
