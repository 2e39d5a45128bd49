//! A division of one operation among ranks: a grid, each axis of which cuts one index.

use std::fmt;

use goalc_tensor::Label;

use super::survey::{Survey, Task};
use crate::distribute::layout::{Axis, Layout, Rule, Spread, refined};

/// A kind of grid for a product of two tensors. Any of them may also cut batch indices, which repeats nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Strategy {
    /// Cuts only indices that both operands and the result have.
    Slices,
    /// Cuts an index of the second operand; all ranks get the first.
    ReplicateFirst,
    /// Cuts an index of the first operand; all ranks get the second.
    ReplicateSecond,
    /// Cuts a summed index, repeats neither operand, and adds the ranks' results.
    SplitSum,
    /// A 2D grid over the result, along whose axes both operands are repeated.
    KeepResult,
    /// A 2D grid over the first operand.
    KeepFirst,
    /// A 2D grid over the second operand.
    KeepSecond,
    /// Cuts an index of each operand, and a summed one.
    Grid3d,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Slices => "slices shared out",
            Self::ReplicateFirst => "first operand replicated",
            Self::ReplicateSecond => "second operand replicated",
            Self::SplitSum => "sum split",
            Self::KeepResult => "2D over the result",
            Self::KeepFirst => "2D over the first operand",
            Self::KeepSecond => "2D over the second operand",
            Self::Grid3d => "3D",
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cut {
    pub label: Label,
    pub edges: Vec<u64>,
}

impl Cut {
    pub fn parts(&self) -> usize {
        self.edges.len() - 1
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grid(pub Vec<Cut>);

impl Grid {
    /// The grid that leaves an operand where it is, if its layout is one of windows without copies.
    pub fn of_layout(layout: &Layout, labels: &[Label]) -> Option<Self> {
        let cut = |spread: &Spread| match spread {
            Spread::Cut(mode, Rule::Edges(edges)) => Some(Cut { label: labels[*mode], edges: edges.clone() }),
            _ => None,
        };
        layout.axes.iter().filter(|axis| axis.parts > 1).map(|axis| cut(&axis.spread)).collect::<Option<_>>().map(Self)
    }

    pub fn ranks(&self) -> usize {
        self.0.iter().map(Cut::parts).product()
    }

    pub fn cut_of(&self, label: Label) -> Option<&Cut> {
        self.0.iter().find(|cut| cut.label == label)
    }

    /// The layout in which the grid wants an operand.
    pub fn layout(&self, labels: &[Label]) -> Layout {
        self.0.iter().fold(Layout::new(), |layout, cut| match labels.iter().position(|&label| label == cut.label) {
            Some(mode) => layout.edges(mode, cut.edges.clone()),
            None => layout.replicated(cut.parts()),
        })
    }

    /// How many ranks compute terms of one result.
    pub fn terms(&self, out: &[Label]) -> usize {
        self.0.iter().filter(|cut| !out.contains(&cut.label)).map(Cut::parts).product()
    }

    /// Where the result ends up. Ranks that hold terms of one window share it out, along an index that is not yet cut,
    /// or else along that of the axis before theirs. Failing both, the first of them gets it all.
    pub fn result_layout(&self, task: &Task, survey: &Survey) -> Layout {
        let mut free: Vec<usize> = (0..task.out.len()).filter(|&mode| self.cut_of(task.out[mode]).is_none()).collect();
        free.sort_by_key(|&mode| {
            (!task.unwanted.contains(&task.out[mode]), task.extent(task.out[mode]).min(256), !mode)
        });
        let cut_up = |mode: usize, edges: &[u64], parts: usize| {
            refined(edges, |range| survey.profile(task.out[mode]).cut(range, parts))
        };
        self.0.iter().fold(Layout::new(), |mut layout, cut| {
            if let Some(mode) = task.out.iter().position(|&label| label == cut.label) {
                layout.edges(mode, cut.edges.clone())
            } else if let Some(mode) = free.pop() {
                layout.edges(mode, cut_up(mode, &[0, task.extent(task.out[mode])], cut.parts()))
            } else if let Some(Axis { parts, spread: Spread::Cut(mode, Rule::Edges(edges)) }) = layout.axes.last_mut() {
                (*parts, *edges) = (*parts * cut.parts(), cut_up(*mode, edges, cut.parts()));
                layout
            } else {
                layout.with(cut.parts(), Spread::First)
            }
        })
    }

    /// How many ranks' shares of a sum fall to one, because [`Grid::result_layout`] cannot share them out.
    pub fn gathered_shares(&self, out: &[Label]) -> usize {
        let is_all_cut = out.iter().all(|&label| self.cut_of(label).is_some());
        self.0.iter().take_while(|cut| is_all_cut && !out.contains(&cut.label)).map(Cut::parts).product()
    }

    /// Operands after the first count as the second.
    pub fn strategy(&self, task: &Task) -> Strategy {
        let role = |label: Label| {
            let in_second = (1..task.operands.len()).any(|operand| task.mode(operand, label).is_some());
            (task.mode(0, label).is_some(), in_second || task.operands.len() == 1, task.out.contains(&label))
        };
        let cuts = |wanted: fn((bool, bool, bool)) -> bool| self.0.iter().any(|cut| wanted(role(cut.label)));
        match (cuts(|role| !role.1), cuts(|role| !role.0), cuts(|role| role == (true, true, false))) {
            (false, false, false) => Strategy::Slices,
            (false, true, false) => Strategy::ReplicateFirst,
            (true, false, false) => Strategy::ReplicateSecond,
            (false, false, true) => Strategy::SplitSum,
            (true, true, false) => Strategy::KeepResult,
            (true, false, true) => Strategy::KeepFirst,
            (false, true, true) => Strategy::KeepSecond,
            (true, true, true) => Strategy::Grid3d,
        }
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> = self.0.iter().map(|cut| cut.parts().to_string()).collect();
        write!(
            f,
            "{} rank{}",
            if parts.is_empty() { "1".into() } else { parts.join(" x ") },
            if self.ranks() == 1 { "" } else { "s" }
        )
    }
}
