//! The MPI library's own collectives, to compare with.
#![cfg_attr(feature = "mpi", allow(unsafe_code))]

use super::measure::Implementation;

/// MPI's implementations by name, or none outside an MPI job. `blocking` and `nonblocking` call `PMPI_*`, which always
/// reaches MPI. `preload` calls `MPI_*`, which a preloaded library takes over, so without one it times MPI again.
pub fn implementations() -> Vec<(&'static str, Implementation<'static>)> {
    #[cfg(feature = "mpi")]
    if crate::cli::process::launcher::rank().is_some() {
        let implementation = |call: unsafe fn(_, _, _, _)| -> Implementation {
            Box::new(move |problem| {
                for (src, dst) in &mut problem.buffers {
                    // SAFETY: the buffers have the lengths that this collective needs for that count.
                    unsafe {
                        call(problem.collective, src.as_ptr().cast(), dst.as_mut_ptr().cast(), problem.count as i32)
                    };
                }
                Ok(())
            })
        };
        return vec![
            ("blocking", implementation(calls::blocking)),
            ("nonblocking", implementation(calls::nonblocking)),
            ("preload", implementation(calls::preload)),
        ];
    }
    Vec::new()
}

#[cfg(feature = "mpi")]
mod calls {
    use std::ffi::c_void;

    use goalc::schedule::Collective;
    use mpi::ffi::*;

    macro_rules! family {
        ($name:ident [$($request:ident)?] $barrier:ident $bcast:ident $reduce:ident $allreduce:ident $reduce_scatter:ident
         $scan:ident $exscan:ident $gather:ident $scatter:ident $allgather:ident $alltoall:ident) => {
            pub unsafe fn $name(collective: Collective, src: *const c_void, dst: *mut c_void, n: i32) {
                // SAFETY: the caller passes buffers for that collective and count, and the call ends in here.
                unsafe {
                    let (double, sum, world) = (RSMPI_DOUBLE, RSMPI_SUM, RSMPI_COMM_WORLD);
                    $(let mut $request = RSMPI_REQUEST_NULL;)?
                    match collective {
                        Collective::Barrier => $barrier(world $(, &mut $request)?),
                        Collective::Bcast => $bcast(dst, n, double, 0, world $(, &mut $request)?),
                        Collective::Reduce => $reduce(src, dst, n, double, sum, 0, world $(, &mut $request)?),
                        Collective::Allreduce => $allreduce(src, dst, n, double, sum, world $(, &mut $request)?),
                        Collective::ReduceScatter => $reduce_scatter(src, dst, n, double, sum, world $(, &mut $request)?),
                        Collective::Scan => $scan(src, dst, n, double, sum, world $(, &mut $request)?),
                        Collective::Exscan => $exscan(src, dst, n, double, sum, world $(, &mut $request)?),
                        Collective::Gather => $gather(src, n, double, dst, n, double, 0, world $(, &mut $request)?),
                        Collective::Scatter => $scatter(src, n, double, dst, n, double, 0, world $(, &mut $request)?),
                        Collective::Allgather => $allgather(src, n, double, dst, n, double, world $(, &mut $request)?),
                        Collective::Alltoall => $alltoall(src, n, double, dst, n, double, world $(, &mut $request)?),
                        other => unreachable!("every collective is listed, but for {other}"),
                    };
                    $(PMPI_Wait(&mut $request, RSMPI_STATUS_IGNORE);)?
                }
            }
        };
    }

    family!(blocking [] PMPI_Barrier PMPI_Bcast PMPI_Reduce PMPI_Allreduce PMPI_Reduce_scatter_block
        PMPI_Scan PMPI_Exscan PMPI_Gather PMPI_Scatter PMPI_Allgather PMPI_Alltoall);
    family!(nonblocking [request] PMPI_Ibarrier PMPI_Ibcast PMPI_Ireduce PMPI_Iallreduce PMPI_Ireduce_scatter_block
        PMPI_Iscan PMPI_Iexscan PMPI_Igather PMPI_Iscatter PMPI_Iallgather PMPI_Ialltoall);
    family!(preload [] MPI_Barrier MPI_Bcast MPI_Reduce MPI_Allreduce MPI_Reduce_scatter_block
        MPI_Scan MPI_Exscan MPI_Gather MPI_Scatter MPI_Allgather MPI_Alltoall);
}
