//! MLIR's tensors as views of expressions. Transposing, broadcasting and most reshaping then cost nothing, and the
//! planner sees through them.

use goalc_tensor::storage::tensor::MOST_MODES;

use super::element::Element;
use super::expression::{Axis, Expression, Subscript};
use super::refusal::Refusal;
use super::writer::Writer;

/// The axes that a dimension is made of, the slowest first. One of extent 1 has none.
pub(super) type Dimension = Vec<Axis>;

/// The expression is repeated along the axes that it lacks. A scalar has no dimensions.
#[derive(Debug, Clone)]
pub(super) struct Value {
    pub dimensions: Vec<Dimension>,
    pub expression: Expression,
    pub element: Element,
}

/// For each dimension of an operand, the loop that runs over it; none for position 0.
pub(super) type Map = Vec<Option<usize>>;

impl Value {
    pub fn has_too_many_modes(&self) -> bool {
        self.dimensions.len().max(self.dimensions.iter().map(Vec::len).sum()) > MOST_MODES
    }

    pub fn scalar(expression: Expression, element: Element) -> Self {
        Self { dimensions: Vec::new(), expression, element }
    }

    /// Its own dimensions as the loops.
    pub fn in_order(&self) -> Map {
        (0..self.dimensions.len()).map(Some).collect()
    }
}

impl Writer {
    pub fn dimensions(&mut self, shape: &[Option<u64>]) -> Vec<Dimension> {
        shape.iter().map(|&extent| Vec::from_iter((extent != Some(1)).then(|| self.axis(extent)))).collect()
    }

    /// A tensor of the writer's, whole.
    pub fn whole(&mut self, tensor: usize, shape: &[Option<u64>], element: Element) -> Value {
        let dimensions = self.dimensions(shape);
        Value {
            expression: Expression::access(tensor, dimensions.iter().map(|axes| axes.first().copied())),
            dimensions,
            element,
        }
    }

    pub fn volume(&self, axes: &[Axis]) -> Option<u64> {
        axes.iter().try_fold(1u64, |volume, &axis| volume.checked_mul(self.extent(axis)?))
    }

    /// The same elements in the same order, along other axes.
    fn regroup(&mut self, mut expression: Expression, from: &[Axis], to: &[Axis]) -> Result<Expression, Refusal> {
        let volume = self.volume(from);
        if let (Some(from), Some(to)) = (volume, self.volume(to))
            && from != to
        {
            return Err(format!("its extents disagree: {from} and {to}"));
        }
        let alike = from.len() == to.len() && from.iter().zip(to).all(|(&a, &b)| self.extent(a) == self.extent(b));
        if alike || from.len().max(to.len()) == 1 || !expression.axes().iter().any(|axis| from.contains(axis)) {
            expression
                .rename(&Vec::from_iter(from.iter().enumerate().map(|(place, &axis)| (axis, to.get(place).copied()))));
            return Ok(expression);
        }
        let flat = self.axis(volume);
        expression = match *from {
            [only] => self.regroup(expression, &[only], &[flat])?,
            _ => {
                let merged = expression.with('*', self.pattern(&[&[flat], from].concat(), "identity")?);
                self.sum(merged, from)?
            }
        };
        if let [only] = *to {
            return self.regroup(expression, &[flat], &[only]);
        }
        let split = expression.with('*', self.pattern(&[&[flat], to].concat(), "identity")?);
        self.sum(split, &[flat])
    }

    fn copy_of(&mut self, axes: &[Axis]) -> Dimension {
        axes.iter().map(|&axis| self.axis(self.extent(axis))).collect()
    }

    /// Brings operands into one nest of loops. Returns each loop's axes, and each operand's expression in them.
    pub fn align(&mut self, operands: &[(&Value, Map)]) -> Result<(Vec<Dimension>, Vec<Expression>), Refusal> {
        let mut candidates =
            vec![Vec::new(); operands.iter().flat_map(|(_, map)| map).flatten().max().map_or(0, |last| last + 1)];
        for (value, map) in operands {
            if map.len() != value.dimensions.len() {
                return Err(format!(
                    "an operand has {} dimensions, where {} are expected",
                    value.dimensions.len(),
                    map.len()
                ));
            }
            let used = value.expression.axes();
            for (along, axes) in map.iter().zip(&value.dimensions).filter_map(|(along, axes)| Some(((*along)?, axes))) {
                // A loop takes the axes of an operand that varies along it, and of those, one whose extent is known.
                let matters = axes.iter().any(|axis| used.contains(axis));
                candidates[along].push(((!matters, self.volume(axes).is_none()), axes));
            }
        }
        let mut loops = Vec::new();
        for candidates in candidates {
            let (_, axes) =
                candidates.into_iter().min_by_key(|(rank, _)| *rank).ok_or("a loop runs over no operand")?;
            loops.push(self.copy_of(axes));
        }
        let mut expressions = Vec::new();
        for (value, map) in operands {
            // A diagonal puts two dimensions on one loop, so they are kept apart until all have been regrouped.
            let (mut expression, mut renamed) = (value.expression.clone(), Vec::new());
            for (along, axes) in map.iter().zip(&value.dimensions) {
                let Some(target) = along.map(|along| &loops[along]) else {
                    renamed.extend(axes.iter().map(|&axis| (axis, None)));
                    continue;
                };
                let own = self.copy_of(target);
                expression = self.regroup(expression, axes, &own)?;
                renamed.extend(own.into_iter().zip(target.iter().copied().map(Some)));
            }
            expression.rename(&renamed);
            expressions.push(expression);
        }
        Ok((loops, expressions))
    }

    /// Sums over the loops that `kept` lacks.
    pub fn contract(
        &mut self,
        loops: &[Dimension],
        term: Expression,
        element: Element,
        kept: &Map,
    ) -> Result<Value, Refusal> {
        if (0..kept.len()).any(|place| kept[place].is_some() && kept[..place].contains(&kept[place])) {
            return Err("its result repeats a dimension".into());
        }
        let is_summed = |along: &usize| !kept.contains(&Some(*along));
        let summed = Vec::from_iter((0..loops.len()).filter(is_summed).flat_map(|along| loops[along].clone()));
        let dimensions = kept.iter().map(|along| along.map_or(Vec::new(), |along| loops[along].clone())).collect();
        if element == Element::Truth && !summed.is_empty() {
            return Err("it adds truth values".into());
        }
        let term = if term == Expression::Number(0.0) { term } else { self.typed(term, element) };
        let sum = self.sum(term, &summed)?;
        let expression = self.result_of(self.wrapped(sum, element), element)?;
        Ok(Value { dimensions, expression, element })
    }

    /// Dimension `d` of the value becomes dimension `places[d]` of `dimensions`.
    pub fn broadcast(
        &mut self,
        value: &Value,
        places: &[usize],
        mut dimensions: Vec<Dimension>,
    ) -> Result<Value, Refusal> {
        let distinct = (0..places.len()).all(|place| !places[..place].contains(&places[place]));
        if places.len() != value.dimensions.len() || !distinct || places.iter().any(|&place| place >= dimensions.len())
        {
            return Err("its dimensions do not fit its operand".into());
        }
        for (axes, &place) in value.dimensions.iter().zip(places).filter(|(axes, _)| !axes.is_empty()) {
            dimensions[place] = axes.clone();
        }
        Ok(Value { dimensions, expression: value.expression.clone(), element: value.element })
    }

    pub fn reshape(&mut self, value: &Value, shape: &[Option<u64>]) -> Result<Value, Refusal> {
        let (mut dimensions, mut expression) = (self.dimensions(shape), value.expression.clone());
        let mut sources = value.dimensions.concat().into_iter();
        let mut targets = Vec::from_iter((0..shape.len()).filter(|&place| shape[place] != Some(1))).into_iter();
        let misfit = || "its shapes do not fit, or it merges or splits a dimension that is written as `?`".to_owned();
        // Takes the shortest runs of old axes and of new dimensions that hold as many elements as each other.
        while let Some(first) = targets.next() {
            let (mut from, mut to) = (vec![sources.next().ok_or_else(misfit)?], dimensions[first].clone());
            while self.volume(&from) != self.volume(&to) {
                match self.volume(&from).zip(self.volume(&to)).ok_or_else(misfit)? {
                    (old, new) if old < new => from.push(sources.next().ok_or_else(misfit)?),
                    _ => to.extend(&dimensions[targets.next().ok_or_else(misfit)?]),
                }
            }
            match to.len() {
                1 => dimensions[first] = from,
                _ => expression = self.regroup(expression, &from, &to)?,
            }
        }
        sources.next().map_or(Ok(Value { dimensions, expression, element: value.element }), |_| Err(misfit()))
    }

    /// A statement with one mode for each dimension.
    pub fn store(&mut self, value: &Value) -> Result<usize, Refusal> {
        let (mut expression, mut modes) = (value.expression.clone(), Vec::new());
        for axes in &value.dimensions {
            let mode = self.axis(self.volume(axes));
            expression = self.regroup(expression, axes, &[mode])?;
            modes.push(mode);
        }
        self.spread(expression, &modes)
    }

    pub fn slice(&mut self, value: &Value, starts: &[u64], shape: &[Option<u64>]) -> Result<Value, Refusal> {
        if starts.len() != value.dimensions.len() || shape.len() != starts.len() || shape.contains(&None) {
            return Err("it needs a start and an extent for each dimension".into());
        }
        if starts.iter().zip(shape.iter().flatten()).any(|(start, &extent)| start.checked_add(extent).is_none()) {
            return Err("it ends past 2^64".into());
        }
        let (tensor, dimensions) = (self.store(value)?, self.dimensions(shape));
        let subscript =
            |(axes, &start): (&Dimension, &u64)| Subscript { axis: axes.first().copied(), start: Some(start) };
        Ok(Value {
            expression: Expression::Access(tensor, dimensions.iter().zip(starts).map(subscript).collect()),
            dimensions,
            element: value.element,
        })
    }
}
