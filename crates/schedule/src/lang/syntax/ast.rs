//! The syntax tree. No pest type gets this far.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::ir::{Access, Order, Role};

/// Bytes of the source.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Debug)]
pub struct Name {
    pub text: SmolStr,
    pub span: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    AtMost,
    AtLeast,
    Below,
    Above,
    BitOr,
    BitXor,
    BitAnd,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
}

pub const COMPARISON: u8 = 3;

/// Each operator's text and precedence, which is Rust's. As in Python, `**` binds more tightly than a sign before it.
pub const OPERATORS: [(&str, Operator, u8); 19] = [
    ("||", Operator::Or, 1),
    ("&&", Operator::And, 2),
    ("==", Operator::Equal, COMPARISON),
    ("!=", Operator::Unequal, COMPARISON),
    ("<=", Operator::AtMost, COMPARISON),
    (">=", Operator::AtLeast, COMPARISON),
    ("<", Operator::Below, COMPARISON),
    (">", Operator::Above, COMPARISON),
    ("|", Operator::BitOr, 4),
    ("^", Operator::BitXor, 5),
    ("&", Operator::BitAnd, 6),
    ("<<", Operator::ShiftLeft, 7),
    (">>", Operator::ShiftRight, 7),
    ("+", Operator::Add, 8),
    ("-", Operator::Subtract, 8),
    ("*", Operator::Multiply, 9),
    ("/", Operator::Divide, 9),
    ("%", Operator::Remainder, 9),
    ("**", Operator::Power, 10),
];

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    /// Negative only as a literal `-1`, `-2`, ...
    Integer(i64),
    /// With its text, which the formatter keeps.
    Real(Box<(f64, SmolStr)>),
    Name(SmolStr),
    Group(Box<Expr>),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Complement(Box<Expr>),
    Binary(Operator, Box<[Expr; 2]>),
    /// A condition and its two values.
    Choice(Box<[Expr; 3]>),
    Apply(Box<Name>, Vec<Expr>),
    List(Vec<Expr>),
    Generate(Box<Generator>),
    Index(Box<Expr>, Vec<Subscript>),
    /// A region, which part, and of how many.
    Part(Box<[Expr; 3]>),
}

#[derive(Debug)]
pub enum Subscript {
    /// A position, or a list of them.
    Value(Expr),
    Range {
        start: Option<Expr>,
        end: Option<Expr>,
        step: Option<Expr>,
    },
}

#[derive(Debug)]
pub struct Generator {
    pub item: Expr,
    pub variable: Name,
    pub over: Iterable,
    pub filter: Option<Expr>,
}

/// `start..end`, or a list.
#[derive(Debug)]
pub struct Iterable {
    pub start: Expr,
    pub end: Option<Expr>,
}

#[derive(Debug)]
pub struct Label {
    pub name: Name,
    pub indices: Vec<Expr>,
}

#[derive(Debug)]
pub struct Transfer {
    pub is_send: bool,
    pub payload: Expr,
    /// Whether the payload is a size and not a region.
    pub is_classic: bool,
    pub peer: Expr,
    pub tag: Option<Expr>,
    pub units: Units,
}

#[derive(Debug, Default)]
pub struct Units {
    pub cpu: Option<Box<Expr>>,
    pub nic: Option<Box<Expr>>,
}

#[derive(Debug)]
pub struct Call {
    /// A library name or, if `is_path`, a file.
    pub callee: Name,
    pub is_path: bool,
    /// A name without a value passes the caller's value of that name.
    pub bindings: Vec<(Name, Option<Expr>)>,
    pub on: Option<Iterable>,
}

#[derive(Debug)]
pub enum Operation {
    Transfer(Transfer),
    Copy { from: Expr, to: Expr },
    Reduce { op: Name, first: Expr, second: Option<Box<Expr>>, into: Expr },
    Exec { kernel: Name, operands: Vec<(Option<Access>, Expr)>, cost: Option<Expr> },
    Calc { duration: Expr, units: Units },
    Call(Box<Call>),
    Invoke { function: Name, arguments: Vec<Expr> },
}

#[derive(Debug)]
pub struct Function {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Value(Expr),
    Statements(Vec<Statement>),
}

#[derive(Debug)]
pub enum Declaration {
    NumRanks(Expr),
    Param { is_local: bool, name: Name, default: Expr },
    Buffer { role: Role, name: Name, element: Name, extents: Arc<[Expr]> },
    Claim { collective: Name, arguments: Vec<Expr> },
    Function(Arc<Function>),
    Import(Name),
}

/// `ensure REGION == SOURCE of OWNER`
#[derive(Debug)]
pub struct Ensure {
    pub region: Expr,
    pub source: Expr,
    pub owner: Expr,
}

/// What stands before a `{`.
#[derive(Debug)]
pub enum Head {
    Rank(Expr),
    Ranks(Name, Iterable),
    For(Name, Iterable),
    If(Expr),
    Else(Option<Expr>),
    Procedure(Name, Vec<Name>),
}

#[derive(Debug)]
pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum StatementKind {
    Declare(Box<Declaration>),
    Let(Name, Box<Expr>),
    Assert(Box<Expr>, Option<String>),
    Ensure(Box<Ensure>),
    Order {
        later: Label,
        order: Order,
        earlier: Label,
    },
    Operate(Option<Label>, Box<Operation>),
    /// One block, or an `if` with its `else` blocks.
    Blocks(Vec<(Head, Vec<Statement>)>),
}

/// The parser's flat output.
#[derive(Debug)]
pub enum Clause {
    Statement(Statement),
    Open(Box<Head>, Span),
    Close(Span),
}
