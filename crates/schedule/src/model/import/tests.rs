//! Each source gives the links that it describes, however it was typed or saved.

use super::{ImportOptions, import, import_text};
use crate::model::Machine;

fn options(hosts: Option<&str>, rates: &[(&str, f64)]) -> ImportOptions {
    let rates = rates.iter().map(|&(kind, rate)| (kind.to_owned(), rate)).collect();
    ImportOptions { hosts: hosts.map(str::to_owned), rates, ..Default::default() }
}

fn links(machine: &Machine) -> String {
    let links = machine.topology.as_ref().unwrap().links().iter();
    Vec::from_iter(links.map(|link| format!("{}~{}:{}", link.ends[0], link.ends[1], link.rate))).join(" ")
}

#[track_caller]
fn read(text: &str, options: &ImportOptions) -> String {
    let machine = import_text("f", text, options).unwrap();
    let retyped = format!("\u{feff}\n{}", text.to_uppercase().replace('\n', " \r\n").replace('\t', "  "));
    assert_eq!(import_text("f", &retyped.replace("[4M", "[4m"), options).unwrap(), machine);
    links(&machine)
}

#[track_caller]
fn refusal(text: &str, options: &ImportOptions) -> String {
    import_text("f", text, options).unwrap_err().message().to_owned()
}

const SLURM: &str = "# Three leaves
SwitchName=s0 Nodes=n[08-10] LinkSpeed=900 # old
SwitchName = s1\tNodes=r[1-2]n[1,3], \\
  login
SwitchName=s2 Nodes=spare[0-9]
SwitchName=top Switches=s[0-2]
";

#[test]
fn slurm_gives_the_tree_above_a_job() {
    let mut job = options(Some("R2N3,n[09-10].example.org"), &[("host", 25.0), ("", 10.0)]);
    assert_eq!(read(SLURM, &job), "1~s0:25 2~s0:25 0~s1:25 s0~top:10 s1~top:10");
    assert_eq!(read(SLURM, &options(Some("n08 n10"), &[("host", 25.0)])), "0~s0:25 1~s0:25");
    (job.hosts, job.ranks_per_host) = (Some("login,r1n1".into()), Some(2));
    let expected = "0~host login:10 1~host login:10 2~host r1n1:10 3~host r1n1:10 host r1n1~s1:25 host login~s1:25";
    assert_eq!(read(SLURM, &job), expected);
    assert_eq!(import_text("f", SLURM, &job).unwrap().hosts, [0, 0, 2, 2]);
}

#[test]
fn a_wrong_slurm_file_is_refused_at_its_line() {
    let all = options(None, &[("", 1.0)]);
    for (line, cause) in [
        ("SwitchName=b Nodes=m1", "not connected"),
        ("SwitchName=A Nodes=m1", "defined twice"),
        ("SwitchName=b Switches=c", "no line defines"),
        ("SwitchName=b Node=m1", "`node` is not"),
        ("SwitchName=b Nodes=m[3-1]", "rising range"),
        ("SwitchName=b Nodes=m[1-3", "lacks a `]`"),
        ("SwitchName=b Nodes=m[0-99999][0-99999]", "past the limit"),
        ("BlockName=b Nodes=m1", "blocks"),
    ] {
        let message = refusal(&format!("SwitchName=a Nodes=n[1-2]\n{line}"), &all);
        assert!(message.starts_with("f, line 2: ") && message.contains(cause), "{line}: {message}");
    }
    assert!(refusal(SLURM, &options(Some("n11"), &[("", 1.0)])).ends_with("no host `n11`"));
    assert!(refusal(SLURM, &options(None, &[("host", 1.0)])).ends_with("add --rate uplink=GB/s"));
    assert!(refusal(SLURM, &options(None, &[("nvlink", 1.0)])).ends_with("but of host, uplink, local"));
}

const INFINIBAND: &str = "# Topology file
switchguid=0xa(a)
Switch\t8 \"S-a\"\t\t# \"leaf\" enhanced port 0 lid 1 lmc 0
[1]\t\"H-1\"[1](11) \t# \"n10 mlx5_0\" lid 5 4xHDR
[2]\t\"S-b\"[2]\t# \"other\" lid 3 4xQDR
[3]\t\"S-b\"[3]\t# \"other\" lid 3 4xQDR
[4]\t\"H-3\"[1](33)\t# \"Mellanox Technologies Aggregation Node\" lid 9 4xHDR

Switch\t8 \"S-b\"\t\t# \"other\" base port 0 lid 3 lmc 0
[1]\t\"H-2\"[1](22) \t# \"n9 HCA-1\" lid 6 2xEDR
[2]\t\"S-a\"[2]\t# \"leaf\" lid 1 4xQDR
[3]\t\"S-a\"[3]\t# \"leaf\" lid 1 4xQDR

Ca\t1 \"H-3\"\t# \"Mellanox Technologies Aggregation Node\"
Ca\t1 \"H-1\"\t# \"n10 mlx5_0\"
[1](11) \t\"S-a\"[1]\t# lid 5 lmc 0 \"leaf\" lid 1 4xHDR
Ca\t1 \"H-2\"\t# \"n9 HCA-1\"
[1](22) \t\"S-b\"[1]\t# lid 6 lmc 0 \"other\" lid 3 2xEDR
";

#[test]
fn ibnetdiscover_gives_each_cable_once_with_its_rate() {
    assert_eq!(read(INFINIBAND, &options(None, &[])), "leaf~1:25 leaf~other:4 leaf~other:4 other~0:6.25");
    assert_eq!(read(INFINIBAND, &options(Some("n10"), &[])), "leaf~0:25");
    assert!(refusal(&INFINIBAND.replace("2xEDR", "2x???"), &options(None, &[])).ends_with("--rate link=GB/s"));
    assert!(refusal(&INFINIBAND[..INFINIBAND.rfind("Ca").unwrap()], &options(None, &[])).starts_with("f, line 10"));
}

fn matrix(gpus: usize, cell: impl Fn(usize, usize) -> &'static str) -> String {
    let mut text = String::from("\t\x1b[4m");
    (0..gpus).for_each(|gpu| text += &format!("GPU{gpu}\t"));
    text += "NIC0\tCPU Affinity\tGPU NUMA ID\x1b[0m\n";
    for row in 0..gpus {
        let cells = (0..gpus).map(|column| if row == column { " X " } else { cell(row.min(column), row.max(column)) });
        text += &format!("GPU{row}\t{}\tSYS\t0-23\tN/A\n", Vec::from_iter(cells).join("\t"));
    }
    text + "NIC0\tSYS\n\nLegend:\n  X = Self\n"
}

#[test]
fn nvidia_smi_gives_nvlinks_or_the_pcie_tree() {
    let mut rates = options(None, &[("nvlink", 25.0), ("pcie", 12.0), ("socket", 8.0)]);
    let line = matrix(3, |a, b| ["NV1", "SYS", "NV2"][a + b - 1]);
    assert_eq!(read(&line, &rates), "0~1:25 1~2:50");
    assert_eq!(read(&matrix(3, |_, _| "NV12"), &rates), "0~nvswitch:300 1~nvswitch:300 2~nvswitch:300");
    assert_eq!(read(&matrix(3, |_, _| "NV4"), &rates), "0~1:100 0~2:100 1~2:100");
    let pairs = matrix(4, |a, b| if a / 2 == b / 2 { "PIX" } else { "SYS" });
    assert_eq!(read(&pairs, &rates), "0~pix-0:12 1~pix-0:12 2~pix-2:12 3~pix-2:12 pix-0~sys-0:8 pix-2~sys-0:8");
    assert!(refusal(&line, &options(None, &[])).ends_with("--rate nvlink=GB/s"));
    assert!(refusal(&line.replacen("NV1", "NV3", 1), &rates).starts_with("f, line 3"));
    assert!(refusal(&matrix(3, |_, _| "NV6"), &rates).contains("--nvswitch"));
    rates.nvswitch = Some(true);
    assert_eq!(read(&matrix(3, |_, _| "NV6"), &rates), "0~nvswitch:150 1~nvswitch:150 2~nvswitch:150");
}

fn nccl(first: &str, second: &str) -> String {
    format!(
        "<system version='1'>
<cpu numaid='0'><pci busid='a' link_speed='8 GT/s' link_width='16'><gpu dev='0' rank='9'>{first}</gpu></pci></cpu>
<cpu numaid='1'><pci busid='b' link_speed='' link_width='0'><gpu dev='1' rank='8'>{second}</gpu></pci></cpu>
</system>"
    )
}

#[test]
fn nccl_gives_nvlinks_or_the_pcie_tree() {
    let rates = options(None, &[("nvlink", 25.0), ("pcie", 12.0), ("socket", 8.0)]);
    let direct = nccl("<nvlink target='b' count='2'/><nvlink target='c' count='1'/>", "<nvlink target='a' count='2'/>");
    assert_eq!(read(&direct, &rates), "1~0:50");
    let switched = "<nvlink target='x' count='4' tclass='0x068000'/><nvlink target='y' count='2' tclass='0x068000'/>";
    assert_eq!(read(&nccl(switched, switched), &rates), "1~nvswitch:150 0~nvswitch:150");
    assert_eq!(read(&nccl("", ""), &rates), "0~cpu-4:12 1~cpu-1:15.75 cpu-4~cpu-1:8");
    assert!(refusal(&nccl("<nvlink target='b'/>", ""), &rates).starts_with("f, line 2"));
    assert!(refusal(&nccl("", "").replace("</system>", ""), &rates).contains("ends before"));
}

#[test]
fn short_forms_have_their_sizes() {
    let rates = options(None, &[("", 1.0)]);
    for (form, sizes) in [
        ("torus:4x4x4", [64, 64, 192]),
        ("Torus:2X3", [6, 6, 9]),
        ("mesh:3x4", [12, 12, 17]),
        ("ring:5", [5, 5, 5]),
        ("hypercube:3", [8, 8, 12]),
        ("switch:6", [6, 7, 6]),
        ("fat-tree:4x8x2", [32, 38, 40]),
        ("dragonfly:5x4x2", [40, 60, 80]),
    ] {
        let topology = import(form, &rates).unwrap().topology.unwrap();
        assert_eq!([topology.num_ranks(), topology.vertices().len(), topology.links().len()], sizes, "{form}");
    }
    for wrong in ["fat-tree", "torus:0x4", "torus:300x300", "hypercube:40", "mesh:99999999999x99999999999", "cube:3"] {
        assert!(import(wrong, &rates).is_err(), "{wrong}");
    }
    assert!(import("torus:4x4", &options(None, &[])).unwrap_err().message().ends_with("--rate link=GB/s"));
}
