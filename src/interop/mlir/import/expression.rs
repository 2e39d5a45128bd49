//! Elementwise expressions over axes, which are what MLIR's values stand for until a sum needs a statement.

use goalc_tensor::Function;

/// An index. Its extent is kept by the writer.
pub(super) type Axis = usize;

/// Without an axis, the position `start`. With one and a start, a range of the axis's extent.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Subscript {
    pub axis: Option<Axis>,
    pub start: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Expression {
    Number(f64),
    /// The position along an axis.
    Position(Axis),
    Access(usize, Vec<Subscript>),
    Binary(Box<Expression>, char, Box<Expression>),
    Call(Function, Box<Expression>),
}

use Expression::{Access, Binary, Call, Number, Position};

impl Expression {
    pub fn access(tensor: usize, axes: impl IntoIterator<Item = Option<Axis>>) -> Self {
        Access(tensor, axes.into_iter().map(|axis| Subscript { axis, start: None }).collect())
    }

    /// Front ends spell out every zero and one, and here they go.
    pub fn with(self, operator: char, other: Self) -> Self {
        match (self, operator, other) {
            (Number(0.0), '*' | '/', _) | (_, '*', Number(0.0)) => Number(0.0),
            (kept, '+' | '-', Number(0.0)) | (Number(0.0), '+', kept) => kept,
            (kept, '*' | '/', Number(1.0)) | (Number(1.0), '*', kept) => kept,
            (Number(0.0), '-', negated) => Number(-1.0).with('*', negated),
            (left, operator, right) => Binary(left.into(), operator, right.into()),
        }
    }

    pub fn apply(self, function: Function) -> Self {
        Call(function, self.into())
    }

    /// One where this is the greater, and zero elsewhere.
    pub fn exceeds(self, other: Self) -> Self {
        self.with('-', other).apply(Function::Relu).apply(Function::Nonzero)
    }

    /// The opposite of a condition.
    pub fn fails(self) -> Self {
        Number(1.0).with('-', self)
    }

    /// Chooses by a condition. That is exact, because a zero factor annihilates even an infinity.
    pub fn select(self, yes: Self, no: Self) -> Self {
        if no == Number(0.0) && self == yes.clone().exceeds(Number(0.0)) {
            return yes.apply(Function::Relu);
        }
        self.clone().with('*', yes).with('+', self.fails().with('*', no))
    }

    /// The parts that have no parts, from the left.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Binary(left, _, right) => [left.leaves(), right.leaves()].concat(),
            Call(_, argument) => argument.leaves(),
            leaf => vec![leaf],
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Binary(left, _, right) => 1 + left.size() + right.size(),
            Call(_, argument) => 1 + argument.size(),
            _ => 1,
        }
    }

    pub fn map_leaves(&mut self, change: &mut dyn FnMut(&mut Self)) {
        match self {
            Binary(left, _, right) => [left, right].into_iter().for_each(|side| side.map_leaves(change)),
            Call(_, argument) => argument.map_leaves(change),
            leaf => change(leaf),
        }
    }

    /// The distinct axes, in order of appearance.
    pub fn axes(&self) -> Vec<Axis> {
        let mut axes = Vec::new();
        for leaf in self.leaves() {
            let own = match leaf {
                Position(axis) => vec![*axis],
                Access(_, subscripts) => subscripts.iter().filter_map(|subscript| subscript.axis).collect(),
                _ => Vec::new(),
            };
            for axis in own {
                axes.extend((!axes.contains(&axis)).then_some(axis));
            }
        }
        axes
    }

    /// Replaces axes. One that becomes none is fixed at its first position.
    pub fn rename(&mut self, renamed: &[(Axis, Option<Axis>)]) {
        let new = |axis: Axis| renamed.iter().find(|pair| pair.0 == axis).map_or(Some(axis), |pair| pair.1);
        self.map_leaves(&mut |leaf| match leaf {
            Position(axis) => *leaf = new(*axis).map_or(Number(0.0), Position),
            Access(_, subscripts) => subscripts.iter_mut().for_each(|at| at.axis = at.axis.and_then(new)),
            _ => {}
        });
    }

    /// As `.ein` text, in parentheses unless it binds at least as tightly as `context` asks: 0 for a sum, 1 for a
    /// product and 2 for a factor.
    pub fn text(&self, context: u8, access: &dyn Fn(usize, &[Subscript]) -> String) -> String {
        match self {
            Number(value) => number(*value),
            Position(_) => unreachable!("positions become constants before they are written"),
            Access(tensor, subscripts) => access(*tensor, subscripts),
            Call(function, argument) => format!("{}({})", function.name(), argument.text(0, access)),
            Binary(left, operator, right) => {
                let (own, inverts) = (u8::from("*/".contains(*operator)), u8::from("-/".contains(*operator)));
                let text = format!("{} {operator} {}", left.text(own, access), right.text(own + inverts, access));
                if own < context { format!("({text})") } else { text }
            }
        }
    }
}

pub(super) fn number(value: f64) -> String {
    match value {
        _ if value.is_nan() => "(1/0 - 1/0)".to_owned(),
        _ if value.is_infinite() => format!("({}/0)", value.signum()),
        _ if value.fract() == 0.0 && value.abs() < 1e16 => value.to_string(),
        _ => format!("{value:?}"),
    }
}
