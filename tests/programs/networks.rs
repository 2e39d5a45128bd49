//! The network planner against a brute-force search, an independent scorer, and published paths.

use std::collections::BTreeSet;

use fastrand::Rng;
use goalc::tensor::{Network, NetworkPlan, NetworkSearch, Objective};

use crate::corpus_folder::corpus;
use crate::own_file;

type Labels = BTreeSet<usize>;

/// The last of `tensors` is the output.
struct Plain {
    tensors: Vec<Labels>,
    extents: Vec<u64>,
}

impl Plain {
    /// With hyperedges, open labels, labels of extent 1, scalars and unconnected parts.
    fn random(count: usize, rng: &mut Rng) -> Self {
        let extents: Vec<u64> = (0..count + 3).map(|_| [1, 2, 2, 3, 5, 8][rng.usize(..6)]).collect();
        let mut tensors: Vec<Labels> =
            (0..count).map(|_| (0..rng.usize(..5)).map(|_| rng.usize(..extents.len())).collect()).collect();
        tensors.push(tensors.iter().flatten().copied().filter(|_| rng.f64() < 1.5 / count as f64).collect());
        Self { tensors, extents }
    }

    fn network(&self) -> Network {
        let mut names: Vec<Vec<String>> =
            self.tensors.iter().map(|labels| labels.iter().map(usize::to_string).collect()).collect();
        let sizes: Vec<_> =
            self.extents.iter().enumerate().map(|(label, &extent)| (label.to_string(), extent)).collect();
        let output = names.pop().unwrap();
        Network::new(&names, &output, &sizes).unwrap()
    }

    fn size(&self, labels: &Labels) -> f64 {
        labels.iter().map(|&label| self.extents[label] as f64).product()
    }

    /// Takes two tensors out, and returns the step's cost and its result.
    fn step(&self, tensors: &mut [Labels], [a, b]: [usize; 2]) -> (f64, Labels) {
        let both = &std::mem::take(&mut tensors[a]) | &std::mem::take(&mut tensors[b]);
        let needed = |label: &usize| tensors.iter().chain(self.tensors.last()).any(|other| other.contains(label));
        (self.size(&both), both.into_iter().filter(needed).collect())
    }

    fn inputs(&self) -> Vec<Labels> {
        self.tensors[..self.tensors.len() - 1].to_vec()
    }

    fn least_cost(&self, tensors: &[Labels]) -> f64 {
        let after = |[a, b]: [usize; 2]| {
            let mut rest = tensors.to_vec();
            let (cost, result) = self.step(&mut rest, [a, b]);
            rest[b] = result;
            rest.remove(a);
            cost + self.least_cost(&rest)
        };
        (0..tensors.len()).flat_map(|a| (0..a).map(move |b| [a, b])).map(after).reduce(f64::min).unwrap_or(0.0)
    }

    /// The multiply-adds and the largest result.
    fn score(mut self, plan: &NetworkPlan) -> (f64, f64) {
        let slices: f64 = plan
            .sliced()
            .iter()
            .map(|name| std::mem::replace(&mut self.extents[name.parse::<usize>().unwrap()], 1) as f64)
            .product();
        let (mut tensors, mut total, mut largest) = (self.inputs(), 0.0, 0.0f64);
        for &pair in plan.path() {
            let (cost, result) = self.step(&mut tensors, pair);
            (total, largest) = (total + cost, largest.max(self.size(&result)));
            tensors.push(result);
        }
        (total * slices, largest)
    }
}

#[test]
fn small_networks_get_the_best_order() {
    for seed in 0..150 {
        let plain = Plain::random(2 + seed as usize % 5, &mut Rng::with_seed(seed));
        let plan = NetworkSearch::new().plan(&plain.network()).unwrap();
        assert!((plan.log10_multiply_adds() - plain.least_cost(&plain.inputs()).log10()).abs() < 1e-6, "seed {seed}");
    }
}

#[test]
fn sliced_plans_are_valid_and_truly_reported() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (plain, limit) =
            (Plain::random([2, 3, 9, 16, 30, 90][seed as usize % 6], rng), [1, 7, 64, 1000][rng.usize(..4)]);
        let objective = if rng.bool() { Objective::Time } else { Objective::Operations };
        let network = plain.network();
        let plan = NetworkSearch::new().threads(1).max_elements(limit).objective(objective).plan(&network).unwrap();
        assert_eq!(NetworkPlan::new(&network, plan.path().to_vec(), plan.sliced()).unwrap(), plan);
        let (total, largest) = plain.score(&plan);
        assert!(largest <= limit as f64, "seed {seed}");
        assert!(
            (plan.log10_multiply_adds() - total.log10()).abs() + (plan.log2_largest() - largest.log2()).abs() < 1e-9
        );
    }
}

#[test]
fn a_seed_fixes_the_plan_and_slices_can_be_demanded() {
    let plain = Plain::random(30, &mut Rng::with_seed(1));
    let search = NetworkSearch::new().threads(2).seed(5).min_slices(100);
    let plan = search.plan(&plain.network()).unwrap();
    assert_eq!(search.plan(&plain.network()).unwrap(), plan);
    assert!(plan.sliced().iter().map(|name| plain.extents[name.parse::<usize>().unwrap()]).product::<u64>() >= 100);
}

#[test]
fn wrong_paths_are_refused() {
    let network = Network::read(&own_file("samples/chain.json")).unwrap();
    let refusal = |path: &[[usize; 2]], sliced: &[&str]| {
        NetworkPlan::new(&network, path.to_vec(), sliced).unwrap_err().to_string()
    };
    assert_eq!(refusal(&[[0, 1]], &[]), "4 tensors take 3 steps, but the path has 1");
    assert!(refusal(&[[0, 1], [1, 2], [3, 5]], &[]).starts_with("step 1 of the path takes tensor 1"));
    assert!(refusal(&[[0, 4], [1, 2], [3, 5]], &[]).starts_with("step 0 of the path takes tensor 4"));
    assert!(refusal(&[[0, 1], [2, 3], [4, 5]], &["z"]).contains("slices `z`"));
}

#[test]
#[ignore = "needs the corpus"]
fn paths_of_the_corpus_cost_what_their_authors_found_and_a_short_search_comes_close() {
    let folder = corpus("networks");
    let known: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.join("paths/best.json")).unwrap()).unwrap();
    for (name, best) in known.as_object().unwrap() {
        let network = Network::read(&folder.join(format!("{}.json", best["network"].as_str().unwrap()))).unwrap();
        let sliced: Vec<String> = serde_json::from_value(best["sliced"].clone()).unwrap();
        let plan =
            NetworkPlan::new(&network, serde_json::from_value(best["ssa_path"].clone()).unwrap(), &sliced).unwrap();
        let cost = best["multiply_adds"].as_str().unwrap().parse::<f64>().unwrap().log10();
        assert!((plan.log10_multiply_adds() - cost).abs() < 1e-9, "{name}");
        assert!((plan.log2_largest() - best["log2_largest"].as_f64().unwrap()).abs() < 1e-3, "{name}");
        if ["ccsd", "mps", "rand_50", "reg4", "singletons"].iter().any(|small| name.starts_with(small)) {
            let found = NetworkSearch::new().threads(1).plan(&network).unwrap().log10_multiply_adds();
            assert!(found < cost + 0.1, "{name}: {found} against {cost}");
        }
    }
}
