//! Types, and the constants written in them.

use goalc_tensor::storage::tensor::MOST_MODES;

use super::Refusal;
use super::value::too_many_modes;
use crate::interop::mlir::syntax::{File, Operation, Rule, Tree, tokens};

/// A ranked tensor or a scalar. Sparse encodings say how a tensor is stored, which goalc decides for itself.
pub(super) struct Type<'a> {
    pub shape: Vec<Option<u64>>,
    pub element: &'a str,
    pub is_tensor: bool,
}

impl<'a> Type<'a> {
    pub fn parse(file: &'a File<'a>, tree: &'a Tree<'a>) -> Result<Self, Refusal> {
        let unknown = || format!("the type `{}` is neither a ranked tensor nor a number", tree.text);
        let tree = file.resolve(tree).first().ok_or_else(unknown)?;
        let (is_tensor, order) =
            (tree.rule == Rule::tensor, tree.children.iter().take_while(|t| t.rule == Rule::extent).count());
        let element =
            if is_tensor { tree.children.get(order).and_then(|t| file.resolve(t).first()) } else { Some(tree) };
        let element = element.filter(|element| element.rule == Rule::word).ok_or_else(unknown)?.text;
        let family = element.trim_end_matches(|digit: char| digit.is_ascii_digit());
        let extent = |tree: &Tree| (tree.text != "?").then(|| tree.text.parse().map_err(|_| unknown())).transpose();
        match ["f", "bf", "i", "si", "ui", "index", "complex"].contains(&family) {
            true if order > MOST_MODES => Err(too_many_modes()),
            true => Ok(Self {
                shape: tree.children[..order].iter().map(extent).collect::<Result<_, _>>()?,
                element,
                is_tensor,
            }),
            false => Err(unknown()),
        }
    }

    /// The last type that an operation names, which is its result's.
    pub fn of_result(file: &'a File<'a>, operation: Operation<'a>) -> Result<Self, Refusal> {
        let mut trees = operation.rest;
        loop {
            match trees.iter().rfind(|tree| !matches!(tree.rule, Rule::angle | Rule::dictionary)) {
                Some(tree) if tree.rule == Rule::round => trees = &tree.children,
                Some(tree) if ["true", "false"].contains(&tree.text) => {
                    return Ok(Self { shape: Vec::new(), element: "i1", is_tensor: false });
                }
                Some(tree) => return Self::parse(file, tree),
                None => return Err("it has no type".into()),
            }
        }
    }

    pub fn is_integer(&self) -> bool {
        !self.element.starts_with(['f', 'b', 'c'])
    }

    fn of_bits(&self, bits: u64) -> Result<f64, Refusal> {
        Ok(match self.element {
            "f64" => f64::from_bits(bits),
            "f32" => f32::from_bits(bits as u32).into(),
            "i64" => bits as i64 as f64,
            "i32" => (bits as i32).into(),
            "ui64" | "ui32" => bits as f64,
            other => return Err(format!("constants of `{other}` cannot be read in hexadecimal")),
        })
    }

    fn of_hexadecimal(&self, text: &str, skipped_bytes: usize) -> Result<Vec<f64>, Refusal> {
        let digits = if self.element.ends_with("64") { 16 } else { 8 };
        let text = text
            .strip_prefix("0x")
            .and_then(|text| text.get(2 * skipped_bytes..))
            .ok_or("its data is not hexadecimal")?;
        let value = |start: usize| {
            let bits = text.get(start..start + digits).and_then(|digits| u64::from_str_radix(digits, 16).ok());
            self.of_bits(bits.ok_or("its data is cut short")?.swap_bytes() >> (64 - 4 * digits))
        };
        (0..text.len()).step_by(digits).map(value).collect()
    }

    fn of_token(&self, token: &Tree) -> Result<f64, Refusal> {
        let malformed = || format!("`{}` is not a real number that goalc can read", token.text);
        match (token.text, token.text.strip_prefix("0x")) {
            ("true" | "false", _) => Ok(f64::from(token.text == "true")),
            (_, Some(digits)) => self.of_bits(u64::from_str_radix(digits, 16).map_err(|_| malformed())?),
            (text, _) if self.is_integer() => {
                text.parse().ok().filter(|value: &f64| value.abs() < 2f64.powi(53)).ok_or_else(malformed)
            }
            (text, _) if self.element == "f32" => text.parse::<f32>().map(f64::from).map_err(|_| malformed()),
            (text, _) => text.parse().map_err(|_| malformed()),
        }
    }

    fn of_list(&self, trees: &[Tree], values: &mut Vec<f64>) -> Result<(), Refusal> {
        for tree in trees {
            match (tree.rule, &tree.children[..]) {
                (Rule::square, inner) => self.of_list(inner, values)?,
                (Rule::round, [real, imaginary]) if self.of_token(imaginary) == Ok(0.0) => {
                    values.push(self.of_token(real)?)
                }
                _ => values.push(self.of_token(tree)?),
            }
        }
        Ok(())
    }

    /// The elements of a constant, or the one that they all are.
    pub fn values(&self, file: &File, attribute: &[Tree]) -> Result<Vec<f64>, Refusal> {
        let mut values = Vec::new();
        match attribute {
            [kind, data, ..] if kind.text == "dense" => match tokens(&data.children, Rule::string)[..] {
                [text] => values = self.of_hexadecimal(text.unquoted(), 0)?,
                _ => self.of_list(&data.children, &mut values)?,
            },
            [kind, name, ..] if kind.text == "dense_resource" => {
                let data = name.children.first().and_then(|name| file.resource(name.unquoted()));
                // A resource starts with its alignment.
                values = self.of_hexadecimal(data.ok_or("the file does not hold its resource")?, 4)?;
            }
            _ => self.of_list(&attribute[..attribute.len().min(1)], &mut values)?,
        }
        Ok(values)
    }
}
