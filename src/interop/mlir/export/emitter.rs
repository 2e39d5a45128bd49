//! Writes a function's operations on tensors, and keeps each sparse operand in a level order that its loops can follow.

use goalc_planner::ir::number::Number;
use goalc_tensor::{DType, Label};

/// A first level with more positions than this is compressed too. Its dense pointers would take 128 MiB.
const LONGEST_DENSE_LEVEL: u64 = 1 << 24;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct TensorType {
    pub shape: Vec<u64>,
    pub dtype: DType,
    /// If sparse, the dimension at each level.
    pub levels: Option<Vec<usize>>,
}

/// A tensor that the function has, by its name in MLIR.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Held {
    pub name: String,
    pub kind: TensorType,
}

/// A tensor with a label for each dimension.
pub(super) type Labelled = (Held, Vec<Label>);

/// What a `linalg.generic` writes to.
pub(super) struct Target<'a> {
    pub labels: &'a [Label],
    pub extents: &'a [u64],
    pub dtype: DType,
    pub sparse: bool,
}

#[derive(Default)]
pub(super) struct Emitter {
    pub text: String,
    /// The sparse encodings in use. Types name them by aliases, which are numbered in this order.
    pub encodings: Vec<String>,
    /// The tensors that have been made, which must be freed by hand.
    pub owned: Vec<Held>,
    /// The conversions so far, by the name of their source, so that none is made twice.
    conversions: Vec<(String, Held)>,
    /// How many values have been numbered.
    values: usize,
}

/// MLIR's names are ASCII, and those that start with a digit are the emitter's.
pub(super) fn identifier(name: &str) -> String {
    let spelled = |letter: char| match letter.is_ascii_alphanumeric() || letter == '_' {
        true => letter.to_string(),
        false => format!("_u{:x}_", u32::from(letter)),
    };
    let name: String = name.chars().map(spelled).collect();
    if name.starts_with(|first: char| !first.is_ascii_digit()) { name } else { format!("_{name}") }
}

/// MLIR's name for a type.
pub(super) fn element(dtype: DType) -> &'static str {
    match dtype {
        DType::C64 => "complex<f32>",
        DType::C128 => "complex<f64>",
        real => real.name(),
    }
}

/// A number as an element of a `dense` attribute.
pub(super) fn literal(number: Number, dtype: DType) -> String {
    let value = number.to_f64();
    match dtype {
        DType::I64 => number.to_i64().to_string(),
        DType::C64 => format!("({}, 0.0)", literal(number, DType::F32)),
        DType::C128 => format!("({}, 0.0)", literal(number, DType::F64)),
        DType::F32 if !(value as f32).is_finite() => format!("0x{:08X}", (value as f32).to_bits()),
        _ if !value.is_finite() => format!("0x{:016X}", value.to_bits()),
        // MLIR's floats need a point.
        _ => match format!("{value:?}") {
            text if text.contains('.') => text,
            text => text.replace('e', ".0e"),
        },
    }
}

/// The operation that makes a scalar.
pub(super) fn constant(value: Number, dtype: DType) -> String {
    let part = if dtype == DType::C64 { DType::F32 } else { DType::F64 };
    match dtype.is_complex() {
        true => format!("complex.constant [{} : {part}, 0.0 : {part}] : {}", literal(value, part), element(dtype)),
        false => format!("arith.constant {} : {dtype}", literal(value, dtype)),
    }
}

pub(super) fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

impl Emitter {
    /// A type as text.
    pub fn show(&mut self, TensorType { shape, dtype, levels }: &TensorType) -> String {
        let extents: String = shape.iter().map(|extent| format!("{extent}x")).collect();
        let Some(levels) = levels else { return format!("tensor<{extents}{}>", element(*dtype)) };
        let level = |(level, &dimension): (usize, &usize)| {
            let dense = level == 0 && shape.len() > 1 && shape[dimension] <= LONGEST_DENSE_LEVEL;
            format!("d{dimension} : {}", if dense { "dense" } else { "compressed" })
        };
        let dimensions = joined((0..shape.len()).map(|dimension| format!("d{dimension}")));
        let encoding = format!(
            "#sparse_tensor.encoding<{{ map = ({dimensions}) -> ({}) }}>",
            joined(levels.iter().enumerate().map(level))
        );
        if !self.encodings.contains(&encoding) {
            self.encodings.push(encoding.clone());
        }
        format!(
            "tensor<{extents}{}, #sparse{}>",
            element(*dtype),
            self.encodings.iter().take_while(|&known| *known != encoding).count()
        )
    }

    pub fn line(&mut self, text: &str) {
        self.text += &format!("  {text}\n");
    }

    /// Writes an operation that has one result, and returns its name.
    pub fn assign(&mut self, operation: &str) -> String {
        let name = format!("%{}", self.values);
        self.values += 1;
        self.line(&format!("{name} = {operation}"));
        name
    }

    /// Writes an operation that ends with the type of the new tensor that it makes.
    pub fn make(&mut self, operation: &str, kind: TensorType) -> Held {
        let shown = self.show(&kind);
        let held = Held { name: self.assign(&format!("{operation} {shown}")), kind };
        self.owned.extend(held.kind.levels.is_some().then(|| held.clone()));
        held
    }

    /// A tensor with these levels, or without any a dense one.
    pub fn convert(&mut self, held: &Held, levels: Option<Vec<usize>>) -> Held {
        let kind = TensorType { levels, ..held.kind.clone() };
        let earlier = self.conversions.iter().filter(|(from, _)| *from == held.name).map(|(_, to)| to);
        if let Some(known) = [held].into_iter().chain(earlier).find(|known| known.kind == kind) {
            return known.clone();
        }
        let from = self.show(&held.kind);
        let converted = self.make(&format!("sparse_tensor.convert {} : {from} to", held.name), kind);
        self.conversions.push((held.name.clone(), converted.clone()));
        converted
    }

    /// In `body`, the operands' elements are `%x.0`, `%x.1` and so on and the target's is `%x.out`. Its last value is yielded.
    pub fn generic(&mut self, operands: &[Labelled], loops: &[Label], target: Target, body: &[String]) -> Held {
        let arrange = |(held, labels): &Labelled| {
            self.convert(held, held.kind.levels.as_ref().map(|_| levels_along(labels, loops)))
        };
        let inputs: Vec<Held> = operands.iter().map(arrange).collect();
        let shape = target.labels.iter().map(|&label| target.extents[label as usize]).collect();
        let kind = TensorType {
            shape,
            dtype: target.dtype,
            levels: target.sparse.then(|| levels_along(target.labels, loops)),
        };
        let (shown, scalar) = (self.show(&kind), element(kind.dtype));
        let mut start = self.assign(&format!("tensor.empty() : {shown}"));
        if !target.sparse {
            let zero = self.assign(&constant(Number::ZERO, kind.dtype));
            start = self.assign(&format!("linalg.fill ins({zero} : {scalar}) outs({start} : {shown}) -> {shown}"));
        }
        let yielded =
            body.iter().rev().find_map(|line| line.split_once(" = ").filter(|(name, _)| name.starts_with('%')));
        let (yielded, body) = (
            yielded.map_or("%x.0", |(name, _)| name),
            String::from_iter(body.iter().map(|line| format!("  {line}\n  "))),
        );
        let indices = |labels: &[Label]| {
            joined(labels.iter().map(|label| format!("d{}", loops.iter().take_while(|&own| own != label).count())))
        };
        let all = operands.iter().map(|(_, labels)| &labels[..]).chain([target.labels]);
        let maps = joined(all.map(|labels| format!("affine_map<({}) -> ({})>", indices(loops), indices(labels))));
        let kinds = joined(
            loops.iter().map(|label| if target.labels.contains(label) { "\"parallel\"" } else { "\"reduction\"" }),
        );
        let (names, types) =
            (joined(inputs.iter().map(|held| &held.name)), joined(inputs.iter().map(|held| self.show(&held.kind))));
        let arguments = joined(
            inputs.iter().enumerate().map(|(number, held)| format!("%x.{number}: {}", element(held.kind.dtype))),
        );
        let lines = [
            "linalg.generic {".to_owned(),
            format!("    indexing_maps = [{maps}],"),
            format!("    iterator_types = [{kinds}]}}"),
            format!("    ins({names} : {types}) outs({start} : {shown}) {{"),
            format!("^bb0({arguments}, %x.out: {scalar}):"),
            format!("{body}  linalg.yield {yielded} : {scalar}"),
            "} ->".to_owned(),
        ];
        let held = self.make(&lines.join("\n  "), kind);
        // Being freed also keeps a dense step from being fused into a kernel that the sparsifier cannot compile.
        self.owned.extend((!target.sparse).then(|| held.clone()));
        held
    }
}

/// A tensor's dimensions in the order of the loops over them.
pub(super) fn levels_along(labels: &[Label], loops: &[Label]) -> Vec<usize> {
    loops.iter().filter_map(|label| labels.iter().position(|own| own == label)).collect()
}

/// An order of loops that the sparsifier can follow, and that leaves as many operands as possible as they are.
///
/// A sparse result is written in order, so at most its last index may lie inside a sum.
pub(super) fn loops_for(operands: &[Labelled], out: &[Label], sparse_result: bool) -> Vec<Label> {
    let stored = |(held, labels): &Labelled| {
        Some(Vec::from_iter(held.kind.levels.as_ref()?.iter().map(|&dimension| labels[dimension])))
    };
    let sparse: Vec<Vec<Label>> = operands.iter().filter_map(stored).collect();
    let led_by = |leader: &[Label]| {
        let rest = operands.iter().flat_map(|(_, labels)| labels).filter(|label| !out.contains(label));
        let (outer, inner) = out.split_at(out.len().saturating_sub(1));
        let mut loops = Vec::new();
        for &label in leader.iter().chain(sparse.iter().flatten()).chain(outer).chain(rest).chain(inner) {
            loops.extend((!loops.contains(&label)).then_some(label));
        }
        if sparse_result {
            let last = loops.iter().rev().copied().find(|label| out.contains(label));
            loops.sort_by_key(|&label| !out.contains(&label) || Some(label) == last);
        }
        loops
    };
    let conversions =
        |loops: &Vec<Label>| sparse.iter().filter(|labels| !levels_along(labels, loops).is_sorted()).count();
    sparse.iter().map(|leader| led_by(leader)).min_by_key(conversions).unwrap_or_else(|| led_by(&[]))
}
