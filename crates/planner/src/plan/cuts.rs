//! Searches for the loops of a stage: which indices to run over, and in blocks of what size.
//!
//! It is a greedy descent. Each move adds a loop or halves a block, and the one that saves most memory for its time wins.

use goalc_tensor::Label;
use hashbrown::HashSet;

use super::mirror::symmetry;
use super::orbits;
use super::pieces::{Anchor, Cut, Group, Priced};
use super::stage::{Loop, Stage};
use crate::ir::graph::NodeId;

/// Loops are numbered in a byte, and 60 of two trips each are more than any run could finish.
const MAX_LOOPS: usize = 60;
/// How many indices are tried for each new loop.
const CANDIDATES: usize = 16;
/// How many moves that save no memory one descent may take.
const MAX_DETOURS: usize = 3;
/// Below this predicted time, a stage that fits is not worth improving.
const NEGLIGIBLE_NANOSECONDS: f64 = 2e7;
/// A stage that fits takes further moves only while they keep its cost within this factor of the best.
const TOLERATED_SLOWDOWN: f64 = 1.002;
/// A move must shrink the pieces by this share to count as a saving.
const LEAST_SAVING: f64 = 1e-3;
/// Added to each move's relative slowdown, so that of the moves that cost nothing the one that saves most wins.
const SLOWDOWN_OFFSET: f64 = 0.01;

/// An index that a loop could run over for one root, and the modes of the stage's nodes that it would cut.
struct Reach {
    anchor: Anchor,
    extent: u64,
    modes: HashSet<(NodeId, usize)>,
}

struct Search<'a> {
    group: &'a Group<'a>,
    /// For each root.
    reaches: Vec<Vec<Reach>>,
    budget: f64,
}

/// The fastest stage within `budget` bytes or, if none is found, the smallest.
pub(super) fn best_stage(group: &Group, uses: &[usize], budget: f64) -> Option<Stage> {
    let plain = group.stage(&[], 0.0)?;
    if plain.stage.bytes <= budget && (group.fused.is_empty() || plain.stage.nanoseconds < NEGLIGIBLE_NANOSECONDS) {
        return Some(plain.stage);
    }
    let search =
        Search { group, reaches: group.roots.iter().map(|&root| reaches(group, uses, root)).collect(), budget };
    let mut best = plain.stage;
    for hoist in [f64::INFINITY, budget / 4.0, 0.0] {
        for start in search.starts() {
            best = search.better(best, search.descend(start, hoist));
        }
        if best.bytes <= budget || group.fused.is_empty() {
            break;
        }
    }
    Some(best)
}

fn reaches(group: &Group, uses: &[usize], root: NodeId) -> Vec<Reach> {
    let graph = group.graph;
    if graph[root].op.changes_extents() {
        return Vec::new();
    }
    let is_fused = |node: &NodeId| group.fused.binary_search(node).is_ok();
    let labels = if graph[root].op.is_additive() { graph[root].extents.len() } else { graph[root].order };
    let mut anchors: Vec<Anchor> = (0..labels).map(|label| (root, label as Label)).collect();
    // A sum further in can be cut too, if all that lies between it and the root is linear.
    let mut chain = vec![root];
    while let Some(user) = chain.pop().filter(|_| graph[root].op.is_product()) {
        for id in graph[user].operands.iter().map(|operand| operand.node).filter(is_fused) {
            if uses[id] == 1 && graph[id].op.is_product() && !graph[id].drops {
                anchors.extend((graph[id].order..graph[id].extents.len()).map(|label| (id, label as Label)));
                chain.push(id);
            }
        }
    }
    let reach = |anchor: Anchor| {
        let (mut modes, mut waiting) = (HashSet::from([(anchor.0, anchor.1 as usize)]), vec![anchor]);
        while let Some((node, label)) = waiting.pop() {
            for operand in &graph[node].operands {
                for mode in (0..operand.labels.len()).filter(|&mode| operand.labels[mode] == label) {
                    if modes.insert((operand.node, mode)) && is_fused(&operand.node) {
                        waiting.push((operand.node, mode as Label));
                    }
                }
            }
        }
        Reach { anchor, extent: graph[anchor.0].extents[anchor.1 as usize], modes }
    };
    anchors.into_iter().map(reach).filter(|reach| reach.extent > 1).collect()
}

impl Search<'_> {
    fn cost(&self, stage: &Stage) -> f64 {
        self.group.prices.of_stage(stage)
    }

    fn better(&self, best: Stage, other: Option<Stage>) -> Stage {
        let key = |stage: &Stage| (stage.bytes.max(self.budget), self.cost(stage));
        other.filter(|other| key(other) < key(&best)).unwrap_or(best)
    }

    /// No loops; and for each mask, loops over all of its modes, which let a guard skip each of its zeros;
    /// and loops over each set of indices that the terms of a sum are symmetric in.
    fn starts(&self) -> Vec<Vec<Cut>> {
        let (mut starts, root) = (vec![Vec::new()], self.group.roots[0]);
        for mask in self.group.masks(root).filter(|_| !self.group.fused.is_empty()) {
            let mut cuts = Vec::new();
            for reach in self.reaches[0].iter().filter(|r| r.anchor.0 == root && mask.labels.contains(&r.anchor.1)) {
                cuts.extend(self.cut(&cuts, 0, reach, 1));
            }
            starts.push(cuts);
        }
        for set in self.group.symmetry_of_terms().into_iter().flat_map(orbits::free_sets) {
            let (mut cuts, order) = (Vec::new(), self.group.graph[root].order);
            let is_in_set = |reach: &&Reach| set.iter().any(|&mode| reach.anchor == (root, (order + mode) as Label));
            for reach in self.reaches[0].iter().filter(is_in_set) {
                cuts.extend(self.cut(&cuts, 0, reach, reach.extent.div_ceil(2)));
            }
            starts.push(cuts);
        }
        starts
    }

    /// A new innermost loop over an index of one root, and over the index of each other root that cuts most alike.
    fn cut(&self, cuts: &[Cut], leader: usize, led: &Reach, block: u64) -> Option<Cut> {
        let anchor = |(root, reaches): (usize, &Vec<Reach>)| {
            if cuts.iter().any(|cut| cut.anchors[root].is_none()) {
                return None;
            }
            let free = |reach: &&Reach| cuts.iter().all(|cut| cut.anchors[root] != Some(reach.anchor));
            if root == leader {
                return Some(led).filter(free).map(|reach| reach.anchor);
            }
            let alike = reaches.iter().filter(free).filter(|reach| reach.extent == led.extent);
            let scored = alike.map(|reach| (reach.modes.intersection(&led.modes).count(), reach.anchor));
            scored.max().filter(|&(shared, _)| shared > 0).map(|(_, anchor)| anchor)
        };
        let anchors: Vec<_> = self.reaches.iter().enumerate().map(anchor).collect();
        anchors[leader].is_some().then_some(Cut { anchors, range: Loop { extent: led.extent, block } })
    }

    /// Each way to add two loops that cut a symmetric node alike.
    fn mirrored_cuts(&self, cuts: &[Cut]) -> Vec<Vec<Cut>> {
        let pair = |node: NodeId, modes: [usize; 2]| {
            modes.into_iter().try_fold(cuts.to_vec(), |mut cuts, mode| {
                let only_this = |reach: &&Reach| modes.iter().all(|&m| reach.modes.contains(&(node, m)) == (m == mode));
                let (root, reach) = self
                    .reaches
                    .iter()
                    .enumerate()
                    .find_map(|(root, all)| Some((root, all.iter().find(only_this)?)))?;
                cuts.push(self.cut(&cuts, root, reach, reach.extent.div_ceil(2))?);
                Some(cuts)
            })
        };
        let symmetric = self.group.fused.iter().filter_map(|&node| Some((node, symmetry(&self.group.graph[node])?)));
        let modes = symmetric.flat_map(|(node, partners)| {
            partners.into_iter().enumerate().map(move |(mode, other)| (node, [mode, other as usize]))
        });
        modes
            .filter(|(_, [mode, other])| mode < other)
            .take(CANDIDATES)
            .filter_map(|(node, modes)| pair(node, modes))
            .collect()
    }

    /// Each way to halve a block or add a loop. New loops are over indices of the largest piece.
    fn moves(&self, cuts: &[Cut], Priced { stage, largest, .. }: &Priced) -> Vec<Vec<Cut>> {
        let mirrored = stage.mirrored_loop();
        let mut moves =
            if mirrored.is_none() && cuts.len() < MAX_LOOPS { self.mirrored_cuts(cuts) } else { Vec::new() };
        for position in (0..cuts.len()).filter(|&position| cuts[position].range.block > 1) {
            let mut halved = cuts.to_vec();
            halved[position].range.block = cuts[position].range.block.div_ceil(2);
            if mirrored == Some(position) {
                halved[position + 1].range = halved[position].range;
            }
            if position < stage.ordered_loops {
                let range = halved[position].range;
                halved[..stage.ordered_loops].iter_mut().for_each(|cut| cut.range = range);
            }
            moves.push(halved);
        }
        let all =
            self.reaches.iter().enumerate().flat_map(|(root, reaches)| reaches.iter().map(move |reach| (root, reach)));
        let mut useful: Vec<_> =
            all.filter(|(_, reach)| reach.modes.iter().any(|&(node, _)| node == *largest)).collect();
        useful.sort_by_key(|(_, reach)| std::cmp::Reverse(reach.modes.len()));
        let mut added: Vec<Cut> = Vec::new();
        for (root, reach) in useful.into_iter().filter(|_| cuts.len() < MAX_LOOPS) {
            let new = |cut: &Cut| added.len() < CANDIDATES && added.iter().all(|known| known.anchors != cut.anchors);
            added.extend(self.cut(cuts, root, reach, reach.extent.div_ceil(2)).filter(new));
        }
        for cut in added {
            if !cuts.is_empty() && cut.anchors.iter().all(Option::is_some) {
                moves.push([std::slice::from_ref(&cut), cuts].concat());
            }
            moves.push([cuts, &[cut]].concat());
        }
        moves
    }

    /// Takes the move that saves most memory for its time, until the stage fits and smaller pieces are no faster.
    fn descend(&self, mut cuts: Vec<Cut>, hoist: f64) -> Option<Stage> {
        let mut current = self.group.stage(&cuts, hoist)?;
        let (mut best, mut detours) = (current.stage.clone(), 0);
        loop {
            let (cost, fits) = (self.cost(&current.stage), best.bytes <= self.budget);
            let scored = |cuts: Vec<Cut>| {
                let next: Priced = self.group.stage(&cuts, hoist)?;
                let (saved, slowdown) = ((current.volume / next.volume).ln(), (self.cost(&next.stage) / cost).ln());
                let affordable = !fits || self.cost(&next.stage) <= TOLERATED_SLOWDOWN * self.cost(&best);
                // A stage that does not fit may need one loop that saves nothing before the next can save much.
                let rank =
                    if saved > LEAST_SAVING { (false, (slowdown + SLOWDOWN_OFFSET) / saved) } else { (true, -saved) };
                (affordable && (!rank.0 || !fits && detours < MAX_DETOURS)).then_some((rank, cuts, next))
            };
            let moves = self.moves(&cuts, &current).into_iter().filter_map(scored);
            let chosen = moves.min_by(|a, b| a.0.0.cmp(&b.0.0).then(a.0.1.total_cmp(&b.0.1)));
            let Some(((is_detour, _), next_cuts, next)) = chosen else { return Some(best) };
            detours += usize::from(is_detour);
            (cuts, current) = (next_cuts, next);
            best = self.better(best, Some(current.stage.clone()));
        }
    }
}
