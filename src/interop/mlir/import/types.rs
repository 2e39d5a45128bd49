//! Reads the types of MLIR's values, and the constants written in them.

use goalc_tensor::DType;
use goalc_tensor::storage::tensor::MOST_MODES;

use super::element::Element;
use super::refusal::{Refusal, too_many_modes};
use crate::interop::mlir::syntax::{File, Operation, Rule, Tree, tokens};

/// Constants pass through `f64`, which holds every integer below this magnitude.
const INTEGER_LIMIT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
/// A `dense_resource` starts with its alignment, in so many bytes.
const ALIGNMENT_BYTES: usize = 4;

/// A ranked tensor or a scalar. Sparse encodings say how a tensor is stored, which goalc decides for itself.
pub(super) struct Type {
    pub shape: Vec<Option<u64>>,
    pub element: Element,
}

/// Some trees from a type on, with an alias replaced by what it stands for.
fn resolved<'a>(file: &'a File<'a>, trees: &'a [Tree<'a>]) -> &'a [Tree<'a>] {
    match trees.first() {
        Some(first) if first.rule == Rule::alias => file.resolve(first),
        _ => trees,
    }
}

/// Whether the type that these trees start with is a ranked tensor.
pub(super) fn is_tensor<'a>(file: &'a File<'a>, trees: &'a [Tree<'a>]) -> bool {
    resolved(file, trees).first().is_some_and(|tree| tree.rule == Rule::tensor)
}

impl Type {
    /// The type that these trees start with. `complex<f32>` is two of them.
    pub fn parse<'a>(file: &'a File<'a>, written: &'a [Tree<'a>]) -> Result<Self, Refusal> {
        let text = written.first().map_or("", |tree| tree.text);
        let unknown = || format!("the type `{text}` is neither a ranked tensor nor a number");
        let (extents, element) = match resolved(file, written) {
            [tensor, ..] if tensor.rule == Rule::tensor => {
                tensor.children.split_at(tensor.children.iter().take_while(|tree| tree.rule == Rule::extent).count())
            }
            scalar => (&[][..], scalar),
        };
        if extents.len() > MOST_MODES {
            return Err(too_many_modes());
        }
        let element = resolved(file, element);
        let name = element.first().filter(|name| name.rule == Rule::word).ok_or_else(unknown)?;
        let brackets = element.get(1).filter(|tree| tree.rule == Rule::angle);
        let part = brackets.and_then(|brackets| resolved(file, &brackets.children).first());
        let extent = |tree: &Tree| (tree.text != "?").then(|| tree.text.parse().map_err(|_| unknown())).transpose();
        Ok(Self {
            shape: extents.iter().map(extent).collect::<Result<_, _>>()?,
            element: Element::named(name.text, part.map(|part| part.text))?,
        })
    }

    /// The last type that an operation names, which is its result's.
    pub fn of_result<'a>(file: &'a File<'a>, operation: Operation<'a>) -> Result<Self, Refusal> {
        let mut trees = operation.rest;
        loop {
            let last = trees.iter().rposition(|tree| !matches!(tree.rule, Rule::angle | Rule::dictionary));
            let from_last = &trees[last.ok_or("it has no type")?..];
            match &from_last[0] {
                list if list.rule == Rule::round => trees = &list.children,
                truth if ["true", "false"].contains(&truth.text) => {
                    return Ok(Self { shape: Vec::new(), element: Element::Truth });
                }
                _ => return Self::parse(file, from_last),
            }
        }
    }

    /// The bytes of one element in hexadecimal data.
    fn width(&self) -> Result<usize, Refusal> {
        match self.element {
            Element::Native(dtype) if !dtype.is_complex() => Ok(dtype.size()),
            Element::Narrow { bits: bits @ (8 | 16 | 32), .. } => Ok(bits as usize / 8),
            other => Err(format!("constants of `{other}` cannot be read in hexadecimal")),
        }
    }

    fn of_bits(&self, bits: u64) -> Result<f64, Refusal> {
        match self.element.dtype() {
            DType::F64 | DType::C128 => Ok(f64::from_bits(bits)),
            DType::F32 | DType::C64 => Ok(f32::from_bits(bits as u32).into()),
            _ => self.of_integer(bits.cast_signed()),
        }
    }

    fn of_integer(&self, integer: i64) -> Result<f64, Refusal> {
        match (integer as f64).abs() < INTEGER_LIMIT {
            true => Ok(self.element.converted(integer as f64)),
            false => Err(format!("the integer {integer} is not below 2^53 in magnitude")),
        }
    }

    /// Elements written one after another, each with its least significant byte first.
    fn of_hexadecimal(&self, text: &str, skipped_bytes: usize) -> Result<Vec<f64>, Refusal> {
        let digits = 2 * self.width()?;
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
            (text, _) if self.element.is_integer() => self.of_integer(text.parse().map_err(|_| malformed())?),
            (text, _) if self.element.is_single_precision() => {
                text.parse::<f32>().map(f64::from).map_err(|_| malformed())
            }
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
                values = self.of_hexadecimal(data.ok_or("the file does not hold its resource")?, ALIGNMENT_BYTES)?;
            }
            _ => self.of_list(&attribute[..attribute.len().min(1)], &mut values)?,
        }
        Ok(values)
    }
}
