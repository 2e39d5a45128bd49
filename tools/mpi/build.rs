//! Compiles the C shim, and finds out which entry points this MPI needs.

fn main() {
    println!("cargo::rerun-if-changed=src/shim.c");
    println!("cargo::rerun-if-env-changed=MPICC");
    println!("cargo::rustc-check-cfg=cfg(open_mpi, large_counts, persistent_extension)");
    let mpi = build_probe_mpi::probe().expect("an MPI library is installed");
    let mut shim = cc::Build::new();
    shim.file("src/shim.c").includes(&mpi.include_paths);
    let expanded = shim.expand();
    for feature in ["open_mpi", "large_counts", "persistent_extension"] {
        if String::from_utf8_lossy(&expanded).contains(&format!("goalc_has_{feature}")) {
            println!("cargo::rustc-cfg={feature}");
        }
    }
    shim.compile("shim");
}
