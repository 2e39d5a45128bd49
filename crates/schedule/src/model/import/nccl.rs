//! The XML that NCCL writes to `NCCL_TOPO_DUMP_FILE`: processors, their PCIe trees, and each GPU's NVLinks.

use goalc_base::Result;
use hashbrown::{HashMap, HashSet};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::gpus::{self, Bundle, MAX_GPUS, NVLINK, PCIE, SOCKET};
use super::wiring::{Wiring, switch};
use crate::model::topology::Vertex;

/// The PCI class of an NVSwitch, and that of a processor with NVLinks.
const NVSWITCH_CLASS: &str = "0x068000";
const PROCESSOR_CLASS: &str = "0x068001";

/// An element of the file, in lower case.
struct Element {
    line: usize,
    name: String,
    attributes: HashMap<String, String>,
    parent: Option<usize>,
}

impl Element {
    fn get(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", |value| value.trim())
    }
}

/// A GPU, by the positions of its element and of the `pci` around it.
struct Gpu {
    element: usize,
    slot: usize,
}

pub(super) fn read(text: &str, wiring: &mut Wiring) -> Result<()> {
    wiring.accept(&[NVLINK, PCIE, SOCKET], false)?;
    let elements = read_elements(&text.to_lowercase(), wiring)?;
    let gpus = find_gpus(&elements, wiring)?;
    if !gpus::add_nvlinks(gpus.len(), &bundles(&elements, &gpus, wiring)?, wiring)? {
        add_pcie(&elements, &gpus, wiring)?;
    }
    Ok(())
}

fn read_elements(text: &str, wiring: &Wiring) -> Result<Vec<Element>> {
    let line_ends: Vec<u64> = text.match_indices('\n').map(|(offset, _)| offset as u64).collect();
    let mut reader = Reader::from_str(text);
    let (mut elements, mut open) = (Vec::<Element>::new(), Vec::new());
    loop {
        let event = reader.read_event();
        let line = 1 + line_ends.partition_point(|&end| end < reader.buffer_position());
        let element = |tag: &BytesStart, parent| {
            // A tag dereferences to its name and attributes as they are written.
            let name = tag.split_whitespace().next().unwrap_or_default().to_owned();
            let attribute = |attribute: Result<quick_xml::events::attributes::Attribute, _>| {
                let attribute = attribute.map_err(|cause| wiring.refuse(line, cause))?;
                Ok((attribute.key.as_ref().to_owned(), attribute.value.into_owned()))
            };
            tag.attributes().map(attribute).collect::<Result<_>>().map(|attributes| Element {
                line,
                name,
                attributes,
                parent,
            })
        };
        match event.map_err(|cause| wiring.refuse(line, cause))? {
            Event::Start(tag) => {
                elements.push(element(&tag, open.last().copied())?);
                open.push(elements.len() - 1);
            }
            Event::Empty(tag) => elements.push(element(&tag, open.last().copied())?),
            Event::End(_) => _ = open.pop(),
            Event::Eof if open.is_empty() => return Ok(elements),
            Event::Eof => return Err(wiring.refuse(line, "the file ends before its elements do")),
            _ => {}
        }
    }
}

/// In the order of NCCL's ranks or, without them, of its devices.
fn find_gpus(elements: &[Element], wiring: &Wiring) -> Result<Vec<Gpu>> {
    let mut gpus = Vec::new();
    for (position, gpu) in elements.iter().enumerate().filter(|(_, element)| element.name == "gpu") {
        let slot = gpu.parent.filter(|&parent| elements[parent].name == "pci");
        let slot = slot.ok_or_else(|| wiring.refuse(gpu.line, "a <gpu> belongs in a <pci>"))?;
        gpus.push(Gpu { element: position, slot });
    }
    if !(1..=MAX_GPUS).contains(&gpus.len()) {
        let advice = "NCCL_TOPO_DUMP_FILE writes a file that has them";
        return Err(wiring.refuse(0, format_args!("expected 1 to {MAX_GPUS} <gpu> elements; {advice}")));
    }
    gpus.sort_by_key(|gpu| ["rank", "dev"].map(|key| elements[gpu.element].get(key).parse::<i64>().ok()));
    Ok(gpus)
}

fn bundles(elements: &[Element], gpus: &[Gpu], wiring: &Wiring) -> Result<Vec<Bundle>> {
    let by_element: HashMap<usize, usize> = gpus.iter().map(|gpu| gpu.element).zip(0..).collect();
    let by_bus: HashMap<&str, usize> = gpus.iter().map(|gpu| elements[gpu.slot].get("busid")).zip(0..).collect();
    let mut bundles: Vec<Bundle> = Vec::new();
    let mut positions = HashMap::new();
    for link in elements.iter().filter(|element| element.name == "nvlink" && element.get("tclass") != PROCESSOR_CLASS) {
        let gpu = link.parent.and_then(|parent| by_element.get(&parent).copied());
        let (Some(gpu), Ok(count)) = (gpu, link.get("count").parse::<u16>()) else {
            return Err(wiring.refuse(link.line, "an <nvlink> belongs in a <gpu>, and has a count"));
        };
        let peer = match by_bus.get(link.get("target")) {
            _ if link.get("tclass") == NVSWITCH_CLASS => None,
            Some(&peer) if peer != gpu => Some(peer),
            // A GPU that the job did not use.
            _ => continue,
        };
        let ends = peer.map_or((gpu, None), |peer| (gpu.min(peer), Some(gpu.max(peer))));
        match positions.get(&ends) {
            None => {
                positions.insert(ends, bundles.len());
                bundles.push(Bundle { line: link.line, gpu, peer, count: count.into() });
            }
            Some(&position) if peer.is_none() => {
                bundles[position].count = bundles[position].count.saturating_add(count.into());
            }
            // Both GPUs list the links between them.
            Some(_) => {}
        }
    }
    Ok(bundles)
}

/// GB/s of the link above a `pci` element, if it states its speed and width.
fn pcie_rate(slot: &Element) -> Option<f64> {
    let transfers: f64 = slot.get("link_speed").split("gt/s").next()?.trim().parse().ok()?;
    let lanes: f64 = slot.get("link_width").parse().ok()?;
    // The line codes of generations 1 and 2, and of 3 to 5, and the flits of 6.
    let efficiency = match transfers {
        ..=5.0 => 8.0 / 10.0,
        ..=32.0 => 128.0 / 130.0,
        _ => 242.0 / 256.0,
    };
    let rate = (transfers * lanes * efficiency / 8.0 * 100.0).round() / 100.0;
    (rate > 0.0).then_some(rate)
}

/// Adds the way from each GPU up to its processor, and the links between those processors.
fn add_pcie(elements: &[Element], gpus: &[Gpu], wiring: &mut Wiring) -> Result<()> {
    let ranks: HashMap<usize, usize> = gpus.iter().map(|gpu| gpu.slot).zip(0..).collect();
    let vertex = |position: usize| match ranks.get(&position) {
        Some(&rank) => Vertex::Rank(rank),
        None => switch(&format!("{}-{position}", elements[position].name)),
    };
    let (mut seen, mut processors) = (HashSet::new(), Vec::new());
    for gpu in gpus {
        let mut position = gpu.slot;
        while seen.insert(position) {
            let element = &elements[position];
            let Some(parent) = element.parent.filter(|_| element.name == "pci") else {
                processors.push(position);
                break;
            };
            let rate = pcie_rate(element).map_or_else(|| wiring.rate(PCIE), Ok)?;
            wiring.link(element.line, vertex(position), vertex(parent), rate)?;
            position = parent;
        }
    }
    for (earlier, &second) in processors.iter().enumerate() {
        for &first in &processors[..earlier] {
            let line = elements[second].line;
            if elements[first].get("host_hash") != elements[second].get("host_hash") {
                return Err(wiring.refuse(line, "this is another host, and the file has no network between hosts"));
            }
            wiring.link(line, vertex(first), vertex(second), wiring.rate(SOCKET)?)?;
        }
    }
    Ok(())
}
