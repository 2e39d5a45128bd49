//! What the operating system says about memory, and how memory is handed back to it.
//!
//! The figures come from Linux's `/proc` and cgroup files. Where those are missing, no bound is known.

#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use procfs_core::process::{Limit, LimitValue, Limits, MountInfo, MountInfos, StatM, Status};
use procfs_core::{FromRead, Meminfo, ProcessCGroup, ProcessCGroups};

/// The bytes of this process that are in physical memory.
pub fn resident() -> Option<u64> {
    StatM::from_file("/proc/self/statm").ok().map(|pages| pages.resident * page_bytes())
}

/// The most that [`resident`] has ever been.
pub fn peak_resident() -> Option<u64> {
    Status::from_file("/proc/self/status").ok()?.vmhwm.map(|kib| kib << 10)
}

/// The bytes that this process can still take: the least that the machine, its cgroups and `ulimit` leave.
pub fn available() -> u64 {
    let machine = Meminfo::from_file("/proc/meminfo").ok().and_then(|memory| memory.mem_available);
    let bounds = [machine, room_in_cgroups(Path::new("/proc/self")), room_under_ulimit()];
    bounds.into_iter().flatten().min().unwrap_or(isize::MAX as u64)
}

/// As [`available`], for estimates. Reading it takes longer than planning a small program, so it may be a moment old.
pub fn recently_available() -> u64 {
    const OLDEST: Duration = Duration::from_millis(100);
    static LAST: Mutex<Option<(Instant, u64)>> = Mutex::new(None);
    // In a forked child the lock may be held for ever.
    let Ok(mut last) = LAST.try_lock() else { return available() };
    last.take_if(|(read, _)| read.elapsed() > OLDEST);
    last.get_or_insert_with(|| (Instant::now(), available())).1
}

/// What `ulimit -v` and `ulimit -d` leave. Both count address space, whether or not it has been written.
fn room_under_ulimit() -> Option<u64> {
    let limits = Limits::from_file("/proc/self/limits").ok()?;
    let pages = StatM::from_file("/proc/self/statm").ok()?;
    let room = |limit: Limit, used_pages: u64| match limit.soft_limit {
        LimitValue::Value(bytes) => Some(bytes.saturating_sub(used_pages * page_bytes())),
        LimitValue::Unlimited => None,
    };
    [room(limits.max_address_space, pages.size), room(limits.max_data_size, pages.data)].into_iter().flatten().min()
}

/// Where a version of cgroups keeps a group's limit, and its use without the page cache, which can be reclaimed.
struct CgroupFiles {
    limit: &'static str,
    /// A field of `memory.stat`.
    used: &'static str,
}

const CGROUP_V1: CgroupFiles = CgroupFiles { limit: "memory.limit_in_bytes", used: "total_rss " };
const CGROUP_V2: CgroupFiles = CgroupFiles { limit: "memory.max", used: "anon " };

impl CgroupFiles {
    /// The files under a mount, if that shows the memory controller of this group.
    fn under(mount: &MountInfo, group: &ProcessCGroup) -> Option<Self> {
        let controls_memory = group.controllers.iter().any(|name| name == "memory");
        match mount.fs_type.as_str() {
            "cgroup" if controls_memory && mount.super_options.contains_key("memory") => Some(CGROUP_V1),
            "cgroup2" if group.hierarchy == 0 => Some(CGROUP_V2),
            _ => None,
        }
    }

    fn room_in(&self, folder: &Path) -> Option<u64> {
        let read = |name: &str| std::fs::read_to_string(folder.join(name)).ok();
        let limit: u64 = read(self.limit)?.trim().parse().ok()?;
        let used: u64 = read("memory.stat")?.lines().find_map(|line| line.strip_prefix(self.used))?.parse().ok()?;
        Some(limit.saturating_sub(used))
    }
}

/// The least room in the cgroups of the process with this folder in `/proc`, and in the groups above them: Slurm
/// sets its limit on the job, and runs each task in a group below that.
fn room_in_cgroups(process: &Path) -> Option<u64> {
    let groups = ProcessCGroups::from_file(process.join("cgroup")).ok()?;
    let mounts = MountInfos::from_file(process.join("mountinfo")).ok()?;
    let room_under = |mount: &MountInfo, group: &ProcessCGroup| {
        let files = CgroupFiles::under(mount, group)?;
        // A container mounts only its own part of the hierarchy.
        let own: PathBuf = mount.mount_point.join(Path::new(&group.pathname).strip_prefix(&mount.root).ok()?);
        let folders = own.ancestors().take_while(|folder| folder.starts_with(&mount.mount_point));
        folders.filter_map(|folder| files.room_in(folder)).min()
    };
    mounts.iter().flat_map(|mount| groups.0.iter().filter_map(move |group| room_under(mount, group))).min()
}

fn page_bytes() -> u64 {
    // SAFETY: the call only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Hands the memory that the C library's allocator holds in reserve back to the system.
pub fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call may be made at any time, and touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// From now on, allocations of at least so many bytes go back to the system as soon as they are freed.
///
/// Left alone, glibc keeps up to 64 MiB for each thread, of which [`return_freed_memory`] reaches only a part.
pub fn return_when_freed(bytes: u64) {
    /// The range that glibc itself chooses from, in bytes.
    const THRESHOLDS: (u64, u64) = (128 << 10, 32 << 20);
    let _threshold = bytes.clamp(THRESHOLDS.0, THRESHOLDS.1) as libc::c_int;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: both settings may be changed at any time, and affect only later calls of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, _threshold);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * _threshold);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The room of a process in a made-up hierarchy, which is mounted from `root` on and has these files.
    fn room(groups: &str, root: &str, file_system: &str, files: &[(&str, &str)]) -> Option<u64> {
        let folder = tempfile::tempdir().unwrap();
        let mount = folder.path().join("mount");
        let write = |path: PathBuf, text: &str| {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write(folder.path().join("cgroup"), groups);
        write(folder.path().join("mountinfo"), &format!("30 20 0:26 {root} {} rw - {file_system}\n", mount.display()));
        files.iter().for_each(|(name, text)| write(mount.join(name), text));
        room_in_cgroups(folder.path())
    }

    #[test]
    fn a_limit_on_a_group_above_counts_without_its_page_cache() {
        let files = [
            ("job/memory.max", "1000\n"),
            ("job/memory.stat", "anon 300\nfile 600\nanon_thp 0\n"),
            ("job/task/memory.max", "max\n"),
            ("job/task/memory.stat", "anon 100\n"),
        ];
        assert_eq!(room("0::/job/task\n", "/", "cgroup2 cgroup2 rw", &files), Some(700));
        assert_eq!(room("0::/other\n", "/", "cgroup2 cgroup2 rw", &files), None);
    }

    #[test]
    fn a_container_sees_its_own_part_of_the_first_version() {
        let files = [("memory.limit_in_bytes", "1000\n"), ("memory.stat", "rss 1\ntotal_rss 400\n")];
        let groups = "5:cpu,cpuacct:/elsewhere\n4:memory:/docker/a\n";
        assert_eq!(room(groups, "/docker/a", "cgroup cgroup rw,memory", &files), Some(600));
        assert_eq!(room(groups, "/docker/a", "cgroup cgroup rw,cpu,cpuacct", &files), None);
    }
}
