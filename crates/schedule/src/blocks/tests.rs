//! Holds block maps against ordinary maps of single keys.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

fn pairs(block: &Block) -> Vec<(i64, i64)> {
    block.axes().fold(vec![(block.key, block.value)], |pairs, axis| {
        let repeated =
            |(key, value): (i64, i64)| (0..axis.count).map(move |i| (key + i * axis.key, value + i * axis.value));
        pairs.into_iter().flat_map(repeated).collect()
    })
}

fn random_block(rng: &mut Rng, keys: i64) -> Block {
    let strides = [1, 1, 1, 2, 3, 5, 8, 12, 16, 17, 48, 96, -1, -16, 0];
    let axis = |rng: &mut Rng| {
        let key = strides[rng.usize(..strides.len())];
        Repeat { count: rng.i64(1..12), key, value: if rng.bool() { key } else { rng.i64(-20..20) } }
    };
    let axes: Vec<_> = (0..rng.usize(0..4)).map(|_| axis(rng)).collect();
    Block::new(rng.i64(0..keys), rng.i64(0..100), axes)
}

#[test]
fn a_block_map_agrees_with_a_map_of_single_keys() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let keys = [40, 300, 3000][seed as usize % 3];
        let (mut map, mut plain) = (BlockMap::default(), BTreeMap::new());
        for label in 0..60 {
            let block = random_block(&mut rng, keys);
            let mut found = Vec::new();
            map.find(&block, |overlap, label| {
                found.extend(pairs(&overlap.left_to_right()).into_iter().map(|(left, right)| (left, right, label)));
            })
            .unwrap();
            let look_up = |(key, left)| plain.get(&key).map(|&(right, label)| (left, right, label));
            let mut expected: Vec<_> = pairs(&block).into_iter().filter_map(look_up).collect();
            found.sort_unstable();
            expected.sort_unstable();
            assert_eq!(found, expected, "seed {seed}: {block:?}");
            match map.gap(&block).unwrap() {
                Some(gap) => assert!(pairs(&gap).iter().all(|(key, _)| !plain.contains_key(key))),
                None => assert_eq!(expected.len() as u64, block.len()),
            }

            let distinct: BTreeMap<_, _> = pairs(&block).into_iter().collect();
            if rng.u8(..4) == 0 || (distinct.len() as u64) < block.len() {
                map.remove(&block).unwrap();
                plain.retain(|key, _| !distinct.contains_key(key));
            } else {
                map.insert(block, label).unwrap();
                plain.extend(distinct.into_iter().map(|(key, value)| (key, (value, label))));
            }
        }
        let labelled = |(block, label)| pairs(&block).into_iter().map(move |(key, value)| (key, (value, label)));
        let mut held: Vec<_> = map.iter().flat_map(labelled).collect();
        held.sort_unstable();
        assert_eq!(held, Vec::from_iter(plain), "seed {seed}");
    }
}

#[test]
fn the_faces_of_a_cube_cut_it_into_as_many_blocks_at_any_size() {
    let blocks_left = |n: i64| {
        let mut set = BlockMap::default();
        set.insert(Block::run(0..n * n * n, 0), ()).unwrap();
        let strides = [n * n, n, 1];
        for (normal, side) in (0..3).flat_map(|normal| [(normal, 0), (normal, n - 1)]) {
            let along = (0..3).filter(|&axis| axis != normal).map(|axis| strides[axis]);
            let first = side * strides[normal] + along.clone().sum::<i64>();
            let axes = along.map(|stride| Repeat { count: n - 2, key: stride, value: stride });
            set.remove(&Block::new(first, first, axes)).unwrap();
        }
        assert_eq!(set.iter().map(|(block, ())| block.len() as i64).sum::<i64>(), n * n * n - 6 * (n - 2) * (n - 2));
        set.iter().count()
    };
    assert_eq!(blocks_left(10), blocks_left(50_000));
    assert!(blocks_left(10) < 30);
}

#[test]
fn a_search_among_many_columns_looks_at_few() {
    let columns = 10_000;
    let column = |at: i64| Block::new(at, 0, [Repeat { count: 100, key: columns, value: 1 }]);
    let mut index = index::Index::default();
    (0..columns).for_each(|at| index.insert(column(at), ()));
    assert_eq!(index.candidates(&column(1234)), [1234]);
}
