//! Given the indices to loop over, works out which pieces a stage computes, in which loop, and at what price.

use goalc_tensor::{Label, Symmetry};
use hashbrown::HashMap;

use super::cost::{self, Prices};
use super::estimate::Estimate;
use super::masks::own_masks;
use super::settings::Settings;
use super::stage::{Action, Binding, Loop, Stage, Task, depth_of};
use super::{mirror, orbits};
use crate::ir::graph::{Graph, NodeId, Op, Operand};

/// Deep graphs can need exponentially many different pieces of one node.
const MAX_PIECES_PER_NODE: usize = 32;

/// Nodes to be computed in one stage.
pub(super) struct Group<'a> {
    pub graph: &'a Graph,
    pub estimates: &'a [Estimate],
    pub needs: &'a [Vec<Operand>],
    /// For each node, the symmetry of the terms that it sums, if it is known.
    pub terms: &'a [Option<Symmetry>],
    pub prices: Prices,
    /// Which nodes exist whole when the stage starts.
    pub available: &'a [bool],
    pub roots: Vec<NodeId>,
    /// The nodes that exist only in pieces, ascending.
    pub fused: Vec<NodeId>,
}

/// A label of a root, or one that is summed in a chain of products that only that root uses.
pub(super) type Anchor = (NodeId, Label);

/// A loop, and what it runs over for each root. A root without an anchor is computed outside this loop.
#[derive(Clone)]
pub(super) struct Cut {
    pub anchors: Vec<Option<Anchor>>,
    pub range: Loop,
}

/// A stage, and the total size of its pieces, which falls with every useful cut even where the peak does not.
pub(super) struct Priced {
    pub stage: Stage,
    pub volume: f64,
    /// The node of the largest piece.
    pub largest: NodeId,
}

fn binding_of(operand: &Operand, labels: &[Option<u8>]) -> Binding {
    operand.labels.iter().map(|&label| labels[label as usize]).collect()
}

/// Whether the piece bound by `inner` lies within the one bound by `outer`.
fn contains(outer: &[Option<u8>], inner: &[Option<u8>]) -> bool {
    outer.iter().zip(inner).all(|(outer, inner)| outer.is_none() || outer == inner)
}

impl Group<'_> {
    /// The masks outside which a root is zero or is not needed, under its labels.
    pub fn masks(&self, root: NodeId) -> impl Iterator<Item = &Operand> {
        let masks = self.needs[root].iter().chain(own_masks(&self.graph[root], self.estimates));
        masks.filter(|mask| self.available[mask.node])
    }

    /// A piece that an outer loop would make again and again is made once, larger, if it then takes at most `hoist` bytes.
    pub fn stage(&self, cuts: &[Cut], hoist: f64) -> Option<Priced> {
        let loops: Vec<Loop> = cuts.iter().map(|cut| cut.range).collect();
        let computed = self.bindings(cuts, &loops, hoist)?;
        Some(self.price(self.stage_of_pieces(loops, self.ordered_loops(cuts), computed.into_iter().rev())))
    }

    /// The stage, not yet priced, that computes these pieces. Each comes after those that it needs.
    pub fn stage_of_pieces(
        &self,
        loops: Vec<Loop>,
        ordered_loops: usize,
        pieces: impl Iterator<Item = (NodeId, Binding)>,
    ) -> Stage {
        let (mut builder, mut roots) =
            (Tasks { group: self, loops, tasks: Vec::new(), made: HashMap::new() }, Vec::new());
        for (node, binding) in pieces {
            let task = builder.compute(node, binding);
            if self.roots.contains(&node) {
                roots.push(task);
            }
        }
        builder.guard(&roots);
        let mut stage = Stage { ordered_loops, ..builder.finish(roots) };
        mirror::mark(&mut stage, self.graph, self.estimates);
        stage
    }

    /// The symmetry of the terms that the root sums, if there is only one root.
    pub fn symmetry_of_terms(&self) -> Option<&Symmetry> {
        let [root] = self.roots[..] else { return None };
        self.terms.get(root)?.as_ref().filter(|symmetry| !symmetry.is_none())
    }

    /// How many of the outermost loops are alike, and over summed indices that can be permuted in every way.
    fn ordered_loops(&self, cuts: &[Cut]) -> usize {
        let Some(symmetry) = self.symmetry_of_terms() else { return 0 };
        let summed = |cut: &Cut| {
            let (node, label) =
                cut.anchors[0].filter(|&(node, _)| node == self.roots[0] && cut.range == cuts[0].range)?;
            (label as usize).checked_sub(self.graph[node].order)
        };
        let modes: Vec<usize> = cuts.iter().map_while(summed).collect();
        (2..=modes.len()).rfind(|&count| orbits::permutes_freely(symmetry, &modes[..count])).unwrap_or(0)
    }

    /// Every piece to compute, users first, as a binding of its node's labels.
    fn bindings(&self, cuts: &[Cut], loops: &[Loop], hoist: f64) -> Option<Vec<(NodeId, Binding)>> {
        let anchors =
            || (0u8..).zip(cuts).flat_map(|(along, cut)| cut.anchors.iter().flatten().map(move |a| (along, *a)));
        let hoist = if anchors().all(|(_, (node, _))| self.roots.contains(&node)) { hoist } else { -1.0 };
        let (mut computed, mut wanted) = (Vec::new(), HashMap::<NodeId, Vec<Binding>>::new());
        for &id in self.roots.iter().chain(self.fused.iter().rev()) {
            let node = &self.graph[id];
            let mut pieces = wanted.remove(&id).unwrap_or_else(|| vec![smallvec::smallvec![None; node.order]]);
            for piece in &mut pieces {
                let skipped = (0..).find(|along| !piece.contains(&Some(*along)))?;
                let outer: Binding = piece.iter().map(|bound| bound.filter(|&along| along < skipped)).collect();
                if outer != *piece && cost::bytes(&self.piece(id, &outer, loops), node.dtype) <= hoist {
                    *piece = outer;
                }
            }
            pieces.sort();
            pieces.dedup();
            if pieces.len() > MAX_PIECES_PER_NODE {
                return None;
            }
            for piece in
                pieces.iter().filter(|&piece| !pieces.iter().any(|other| other != piece && contains(other, piece)))
            {
                let mut labels = piece.clone();
                labels.resize(node.extents.len(), None);
                for (along, (_, label)) in anchors().filter(|(_, (anchored, _))| *anchored == id) {
                    labels[label as usize] = Some(along);
                }
                for operand in node.operands.iter().filter(|operand| self.fused.binary_search(&operand.node).is_ok()) {
                    wanted.entry(operand.node).or_default().push(binding_of(operand, &labels));
                }
                computed.push((id, labels));
            }
        }
        Some(computed)
    }

    /// The input that a node is, or is a window on, if that stays in its file.
    fn mapped_input(&self, node: NodeId) -> Option<NodeId> {
        match self.graph[node].op {
            Op::Window(_) => self.mapped_input(self.graph[node].operands[0].node),
            Op::Input { .. } => self.estimates[node].is_mapped.then_some(node),
            _ => None,
        }
    }

    fn is_output(&self, node: NodeId) -> bool {
        self.graph.outputs.iter().any(|(_, output)| output.node == node)
    }

    fn piece(&self, node: NodeId, binding: &[Option<u8>], loops: &[Loop]) -> Estimate {
        self.estimates[node].piece(|label| binding[label as usize].map(|along| loops[usize::from(along)].block as f64))
    }

    fn price(&self, mut stage: Stage) -> Priced {
        let (mut runs, mut depth, mut held, mut peak) = (1.0, 0, 0.0, 0.0f64);
        let (mut pieces, mut sizes) = (Vec::<Estimate>::new(), Vec::new());
        let (mut volume, mut largest) = (0.0, (0.0, self.roots[0]));
        let (mirrored_loop, mut growing) = (stage.mirrored_loop(), 0.0);
        for task in &stage.tasks {
            for range in &stage.loops[depth..task.depth] {
                runs *= range.extent as f64 / range.block as f64;
            }
            depth = task.depth;
            let (node, piece) = (&self.graph[task.node], self.piece(task.node, &task.binding, &stage.loops));
            let (mut price, size) = match &task.action {
                Action::Fetch => (cost::Price::default(), 0.0),
                Action::Slice { of, .. } => self.prices.slice(&pieces[*of], &piece, node.dtype),
                Action::Compute(sources) => {
                    let label = |(&source, operand): (&usize, &Operand)| pieces[source].labelled(&operand.labels);
                    let operands: Vec<Estimate> = sources.iter().zip(&node.operands).map(label).collect();
                    let mut price = self.prices.step(node, &operands, &piece);
                    for &source in sources.iter().filter(|_| !matches!(node.op, Op::Window(_))) {
                        let Some(input) = self.mapped_input(stage.tasks[source].node) else { continue };
                        let dtype = self.graph[input].dtype;
                        price.nanoseconds += self.prices.loading(&self.estimates[input], &pieces[source], dtype);
                        price.workspace += cost::bytes(&pieces[source], dtype);
                    }
                    (price, cost::held(node, &piece))
                }
            };
            // Entries are not spread evenly, and it is the fullest piece that must fit.
            let whole = cost::bytes(&self.estimates[task.node], node.dtype);
            let caution = self.prices.settings.caution;
            let extra_caution = caution / Settings::USUAL_CAUTION;
            let mut size = if piece.dense { size } else { (size * caution).min(whole * extra_caution) };
            // After a run has run out of memory, all that loops can shrink is planned smaller.
            price.workspace *= extra_caution;
            if piece.dense && !self.roots.contains(&task.node) {
                size *= extra_caution;
            }
            if matches!(task.action, Action::Compute(_)) && !self.is_output(task.node) {
                size += self.prices.surcharge(if self.roots.contains(&task.node) {
                    &self.estimates[task.node]
                } else {
                    &piece
                });
            }
            // What lies between mirrored loops runs for every pair of blocks, and a mirrored task for half of them.
            let repeats = match mirrored_loop.map(|outer| (outer + 1, stage.loops[outer].trips() as f64)) {
                Some((between, trips)) if depth == between => trips,
                Some((_, trips)) if task.mirrored => 0.5 + 0.5 / trips,
                _ => stage.visited_share(depth),
            };
            growing += if task.mirrored { size } else { 0.0 };
            stage.nanoseconds += runs * repeats * price.nanoseconds;
            stage.multiply_adds += runs * repeats * price.multiply_adds;
            held += size;
            peak = peak.max(held + price.workspace);
            volume += size + price.workspace;
            if size + price.workspace > largest.0 {
                largest = (size + price.workspace, task.node);
            }
            sizes.push(size);
            held = (held - task.frees.iter().map(|&freed| sizes[freed]).sum::<f64>()).max(0.0);
            if task.guard {
                runs *= piece.summed(|_| false, &[]).entries.max(self.estimates[task.node].density());
            }
            pieces.push(piece);
        }
        let mut joined = 0.0;
        for root in stage.roots.iter().map(|&root| &stage.tasks[root]).filter(|root| root.depth > 0) {
            let (nanoseconds, while_looping, at_end) = self.gathering(root, &stage.loops);
            stage.nanoseconds += nanoseconds;
            growing += while_looping;
            joined += at_end;
        }
        stage.bytes = (peak + growing).max(joined);
        Priced { stage, volume, largest: largest.1 }
    }

    /// The time to put a root's pieces together, and the bytes that takes during the loops and at their end.
    ///
    /// Dense pieces are added in place. Sparse ones are joined anew at the end of each loop.
    fn gathering(&self, root: &Task, loops: &[Loop]) -> (f64, f64, f64) {
        let (node, estimate) = (&self.graph[root.node], &self.estimates[root.node]);
        // Tiled pieces are joined as sparse ones are, and lack the symmetry of the modes that loops cut.
        let lost = estimate
            .tiled()
            .map_or(1.0, |tiles| tiles.piece(|mode| root.binding[mode].is_some()).stored / tiles.stored);
        let whole = lost * cost::bytes(estimate, node.dtype);
        let (mut binding, mut runs) = (Binding::from_elem(None, node.order), 1.0);
        let (mut nanoseconds, mut largest_sum) = (0.0, 0.0f64);
        for (along, range) in (0u8..).zip(&loops[..root.depth]) {
            runs *= range.trips() as f64;
            let mode = root.binding[..node.order].iter().position(|&bound| bound == Some(along));
            mode.iter().for_each(|&mode| binding[mode] = Some(along));
            let part = self.piece(root.node, &binding, loops);
            nanoseconds =
                runs * self.prices.gathering(&part, node.dtype) + if estimate.is_array() { 0.0 } else { nanoseconds };
            largest_sum = largest_sum.max(if mode.is_none() { cost::bytes(&part, node.dtype) } else { 0.0 });
        }
        if estimate.is_array() {
            (nanoseconds, whole, whole)
        } else {
            (nanoseconds, whole + largest_sum, 2.0 * whole + largest_sum)
        }
    }
}

struct Tasks<'a> {
    group: &'a Group<'a>,
    loops: Vec<Loop>,
    tasks: Vec<Task>,
    made: HashMap<NodeId, Vec<usize>>,
}

impl Tasks<'_> {
    fn add(&mut self, node: NodeId, action: Action, binding: Binding) -> usize {
        let mut task =
            Task { node, action, depth: depth_of(&binding), binding, guard: false, mirrored: false, frees: Vec::new() };
        task.depth = task.sources().iter().map(|&source| self.tasks[source].depth).fold(task.depth, usize::max);
        self.tasks.push(task);
        self.made.entry(node).or_default().push(self.tasks.len() - 1);
        self.tasks.len() - 1
    }

    fn compute(&mut self, node: NodeId, labels: Binding) -> usize {
        let operands = &self.group.graph[node].operands;
        let sources = operands.iter().map(|operand| self.obtain(operand.node, &binding_of(operand, &labels))).collect();
        self.add(node, Action::Compute(sources), labels)
    }

    /// The task for a piece. It is sliced from the smallest one that holds it, the outer loops first.
    fn obtain(&mut self, node: NodeId, wanted: &[Option<u8>]) -> usize {
        let bound = |&task: &usize| self.tasks[task].binding[..wanted.len()].iter().flatten().count();
        let made = self.made.get(&node).into_iter().flatten().copied();
        let holder = made.filter(|&task| contains(&self.tasks[task].binding, wanted)).max_by_key(bound);
        let mut task = holder.unwrap_or_else(|| self.add(node, Action::Fetch, Binding::from_elem(None, wanted.len())));
        let mut binding = Binding::from_slice(&self.tasks[task].binding[..wanted.len()]);
        while let Some((along, mode)) =
            (0..wanted.len()).filter(|&m| binding[m].is_none()).filter_map(|m| Some((wanted[m]?, m))).min()
        {
            binding[mode] = Some(along);
            task = self.add(node, Action::Slice { of: task, mode, along }, binding.clone());
        }
        task
    }

    /// Marks the pieces of masks that, when zero, make every root inside their loop zero or needless.
    fn guard(&mut self, roots: &[usize]) {
        let masks = |&root: &usize| {
            let Task { node, binding, depth, .. } = &self.tasks[root];
            (*depth, Vec::from_iter(self.group.masks(*node).map(|mask| (mask.node, binding_of(mask, binding)))))
        };
        let masks: Vec<_> = roots.iter().map(masks).collect();
        for mask in masks.iter().flat_map(|(_, masks)| masks) {
            let depth = depth_of(&mask.1);
            if depth > 0 && masks.iter().all(|(root_depth, masks)| *root_depth < depth || masks.contains(mask)) {
                let task = self.obtain(mask.0, &mask.1);
                self.tasks[task].guard = true;
            }
        }
    }

    /// Sorts the tasks by depth, with guards and what they need first, and finds where each value is last used.
    fn finish(self, roots: Vec<usize>) -> Stage {
        let mut early: Vec<bool> = self.tasks.iter().map(|task| task.guard).collect();
        for (number, task) in self.tasks.iter().enumerate().rev() {
            task.sources().iter().for_each(|&source| early[source] |= early[number]);
        }
        let mut tasks: Vec<(usize, Task)> = self.tasks.into_iter().enumerate().collect();
        tasks.sort_by_key(|(number, task)| (task.depth, !early[*number]));
        let mut numbers = vec![0; tasks.len()];
        tasks.iter().enumerate().for_each(|(new, (old, _))| numbers[*old] = new);
        let mut tasks: Vec<Task> = tasks.into_iter().map(|(_, task)| task).collect();
        let mut last_users = vec![None; tasks.len()];
        for (number, task) in tasks.iter_mut().enumerate() {
            match &mut task.action {
                Action::Fetch => {}
                Action::Slice { of, .. } => *of = numbers[*of],
                Action::Compute(sources) => sources.iter_mut().for_each(|source| *source = numbers[*source]),
            }
            task.sources().iter().for_each(|&source| last_users[source] = Some(number));
        }
        // A slice may be a view, which keeps all of its source alive.
        for (number, task) in tasks.iter().enumerate().rev() {
            if let Action::Slice { of, .. } = task.action {
                last_users[of] = last_users[of].max(last_users[number]);
            }
        }
        for (number, user) in last_users.into_iter().enumerate() {
            if let Some(user) = user.filter(|&user| tasks[user].depth == tasks[number].depth) {
                tasks[user].frees.push(number);
            }
        }
        let roots = roots.into_iter().map(|root| numbers[root]).collect();
        Stage { loops: self.loops, ordered_loops: 0, tasks, roots, nanoseconds: 0.0, multiply_adds: 0.0, bytes: 0.0 }
    }
}
