//! The matrix of `nvidia-smi topo -m`. It has no rates, and says of two GPUs only how many NVLinks join them, or else how
//! far up the PCIe tree they meet.

use goalc_base::Result;

use super::gpus::{self, Bundle, MAX_GPUS, NVLINK, PCIE, SOCKET};
use super::wiring::{Wiring, switch};
use crate::model::topology::Vertex;

/// The levels of the PCIe tree, from the lowest. The last joins processors, and older drivers call it `soc`.
const LEVELS: [&str; 5] = ["pix", "pxb", "phb", "node", "sys"];
/// No GPU has more NVLinks, or fewer if an NVSwitch serves it.
const MOST_NVLINKS: u32 = 18;
const FEWEST_SWITCHED_NVLINKS: u32 = 6;

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Own,
    NvLinks(u32),
    /// A position in [`LEVELS`].
    Pcie(usize),
}

struct Row {
    line: usize,
    cells: Vec<Cell>,
}

pub(super) fn read(text: &str, wiring: &mut Wiring) -> Result<()> {
    wiring.accept(&[NVLINK, PCIE, SOCKET], false)?;
    let rows = read_rows(text, wiring)?;
    if !gpus::add_nvlinks(rows.len(), &bundles(&rows, wiring)?, wiring)? {
        add_pcie(&rows, wiring)?;
    }
    Ok(())
}

fn cell(word: &str) -> Option<Cell> {
    match word {
        "x" => Some(Cell::Own),
        "soc" => Some(Cell::Pcie(LEVELS.len() - 1)),
        _ => match word.strip_prefix("nv") {
            Some(count) => count.parse().ok().map(Cell::NvLinks),
            None => LEVELS.iter().position(|&level| level == word).map(Cell::Pcie),
        },
    }
}

fn read_rows(text: &str, wiring: &Wiring) -> Result<Vec<Row>> {
    // The tool underlines its titles, also when it writes to a file.
    let text = text.to_lowercase().replace("\x1b[4m", "").replace("\x1b[0m", "");
    let is_gpu = |word: &str| word.strip_prefix("gpu").is_some_and(|number| number.parse::<u32>().is_ok());
    let (mut columns, mut rows) = (0, Vec::<Row>::new());
    for (text, line) in text.lines().zip(1..) {
        let words: Vec<_> = text.split([' ', '\t', ',', ';', '|', '\u{a0}']).filter(|word| !word.is_empty()).collect();
        if !words.first().is_some_and(|word| is_gpu(word)) {
            continue;
        } else if columns == 0 {
            columns = words.iter().take_while(|word| is_gpu(word)).count();
            if columns > MAX_GPUS || words.get(1).is_some_and(|word| cell(word).is_some()) {
                return Err(wiring.refuse(line, format_args!("expected the titles of up to {MAX_GPUS} GPUs' columns")));
            }
            continue;
        }
        let gpu = rows.len();
        let cells: Vec<Cell> = words[1..].iter().take(columns).map_while(|word| cell(word)).collect();
        if cells.len() < columns || cells.iter().position(|&cell| cell == Cell::Own) != Some(gpu) {
            let cause = format!("expected {columns} of NV#, PIX, PXB, PHB, NODE and SYS, with X in column {}", gpu + 1);
            return Err(wiring.refuse(line, cause));
        } else if let Some(other) = (0..gpu).find(|&other| rows[other].cells[gpu] != cells[other]) {
            return Err(wiring.refuse(line, format_args!("this row and that of GPU{other} disagree about their link")));
        }
        rows.push(Row { line, cells });
    }
    if rows.len() != columns || columns == 0 {
        return Err(wiring.refuse(0, format_args!("the matrix has {columns} columns of GPUs, and {} rows", rows.len())));
    }
    Ok(rows)
}

/// Behind an NVSwitch, every cell has a GPU's total of NVLinks.
fn bundles(rows: &[Row], wiring: &Wiring) -> Result<Vec<Bundle>> {
    let mut direct = Vec::new();
    for (gpu, row) in rows.iter().enumerate() {
        for (peer, &cell) in row.cells.iter().enumerate().skip(gpu + 1) {
            if let Cell::NvLinks(count) = cell {
                direct.push(Bundle { line: row.line, gpu, peer: Some(peer), count });
            }
        }
    }
    let (gpus, count) = (rows.len(), direct.first().map_or(0, |bundle| bundle.count));
    let is_uniform =
        gpus > 2 && direct.len() == gpus * (gpus - 1) / 2 && direct.iter().all(|other| other.count == count);
    let is_switched = match wiring.options.nvswitch {
        Some(true) if !is_uniform => {
            return Err(wiring.refuse(0, "behind an NVSwitch, 3 or more GPUs all have one NV#"));
        }
        Some(stated) => stated,
        None if !is_uniform || count < FEWEST_SWITCHED_NVLINKS => false,
        None if count.saturating_mul(gpus as u32 - 1) > MOST_NVLINKS => true,
        None => {
            let cause = format!("NV{count} may lead to each GPU or to an NVSwitch: add --nvswitch true or false");
            return Err(wiring.refuse(rows[0].line, cause));
        }
    };
    let to_switch = |(gpu, row): (usize, &Row)| Bundle { line: row.line, gpu, peer: None, count };
    Ok(if is_switched { rows.iter().enumerate().map(to_switch).collect() } else { direct })
}

/// Some GPUs that meet at or below a vertex of the PCIe tree.
struct Subtree {
    top: Vertex,
    gpus: Vec<usize>,
}

/// Builds the tree from its leaves, with a switch wherever subtrees meet. The matrix hides where GPUs with NVLinks
/// between them meet, so they are placed by the others.
fn add_pcie(rows: &[Row], wiring: &mut Wiring) -> Result<()> {
    let mut subtrees: Vec<_> = (0..rows.len()).map(|gpu| Subtree { top: Vertex::Rank(gpu), gpus: vec![gpu] }).collect();
    for (level, name) in LEVELS.iter().enumerate() {
        let is_top = level == LEVELS.len() - 1;
        let meet = |a: usize, b: usize| match rows[a].cells[b] {
            Cell::Pcie(at) => at <= level,
            _ => is_top,
        };
        let mut groups: Vec<Vec<Subtree>> = Vec::new();
        for subtree in subtrees {
            let meets = |other: &Subtree| other.gpus.iter().any(|&a| subtree.gpus.iter().any(|&b| meet(a, b)));
            let (met, apart): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| group.iter().any(meets));
            groups = apart;
            groups.push(met.into_iter().flatten().chain([subtree]).collect());
        }
        subtrees = Vec::new();
        for mut group in groups {
            if group.len() == 1 && !(is_top && rows.len() == 1) {
                subtrees.append(&mut group);
                continue;
            }
            let top = switch(&format!("{name}-{}", group[0].gpus[0]));
            for Subtree { top: lower, gpus } in &group {
                let kind = if is_top && gpus.len() > 1 { SOCKET } else { PCIE };
                wiring.link(rows[gpus[0]].line, lower.clone(), top.clone(), wiring.rate(kind)?)?;
            }
            subtrees.push(Subtree { top, gpus: group.into_iter().flat_map(|subtree| subtree.gpus).collect() });
        }
    }
    Ok(())
}
