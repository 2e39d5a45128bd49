//! Element types and reductions.

use std::fmt;
use std::ops::Add;

use half::{bf16, f16};
use num_complex::Complex;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// A Rust type that buffers can hold.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// Its name in schedules.
    const TYPE: ElementType;
}

mod sealed {
    pub trait Sealed {
        /// As `sum` adds.
        fn plus(self, other: Self) -> Self;
    }
}

macro_rules! element_types {
    ($($variant:ident $name:literal $rust:ty: $plus:ident),*) => {
        /// The type of a buffer's elements.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl ElementType {
            /// The type that GOAL calls `name`.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Bytes in one element.
            pub fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$rust>(),)*
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl fmt::Display for ElementType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }

        $(
            impl sealed::Sealed for $rust {
                fn plus(self, other: Self) -> Self {
                    self.$plus(other)
                }
            }
            impl Element for $rust {
                const TYPE: ElementType = ElementType::$variant;
            }
        )*
    };
}

element_types!(
    U8 "u8" u8: wrapping_add, I32 "i32" i32: wrapping_add, I64 "i64" i64: wrapping_add,
    U32 "u32" u32: wrapping_add, U64 "u64" u64: wrapping_add,
    F32 "f32" f32: add, F64 "f64" f64: add, C64 "c64" Complex<f32>: add, C128 "c128" Complex<f64>: add,
    F16 "f16" f16: add, BF16 "bf16" bf16: add
);

impl ElementType {
    #[doc(hidden)]
    pub fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I32 | Self::I64 | Self::U32 | Self::U64)
    }
}

/// How two elements combine. Every reduction is taken to be associative.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Addition; integers wrap.
    Sum,
    /// Multiplication; integers wrap.
    Prod,
    /// The smaller. NaN wins, and -0 is below +0.
    Min,
    /// The larger. NaN wins, and -0 is below +0.
    Max,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// One that the host binds to a run; see [`ReduceOp::named`].
    #[non_exhaustive]
    Host(SmolStr),
}

impl ReduceOp {
    /// The built-in reduction of that name, or else the host's.
    pub fn named(name: &str) -> Self {
        let built_in = [Self::Sum, Self::Prod, Self::Min, Self::Max, Self::And, Self::Or, Self::Xor];
        built_in.into_iter().find(|op| op.name() == name).unwrap_or_else(|| Self::Host(name.into()))
    }

    /// Its name in schedules.
    pub fn name(&self) -> &str {
        match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Min => "min",
            Self::Max => "max",
            Self::And => "and",
            Self::Or => "or",
            Self::Xor => "xor",
            Self::Host(name) => name,
        }
    }

    /// Whether it is defined for elements of that type.
    pub fn accepts(&self, element: ElementType) -> bool {
        match self {
            Self::Sum | Self::Prod | Self::Host(_) => true,
            Self::Min | Self::Max => !matches!(element, ElementType::C64 | ElementType::C128),
            Self::And | Self::Or | Self::Xor => element.is_integer(),
        }
    }

    #[doc(hidden)]
    pub fn is_built_in(&self) -> bool {
        !matches!(self, Self::Host(_))
    }

    /// Whether counting an operand twice changes nothing.
    #[doc(hidden)]
    pub fn is_idempotent(&self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::And | Self::Or)
    }
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
