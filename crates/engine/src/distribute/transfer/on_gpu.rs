//! Transfers whose parcels lie on GPUs. They run the same schedules, from one GPU's memory into another's.

use goalc_base::Result;
use goalc_device::{DeviceArray, Gpu};
use goalc_runtime::{Arguments, Bind};
use goalc_tensor::kernel::cuda::PARCEL_ALIGNMENT;

use super::{Flow, Manifest, Parcel, Transfer, of_stage};
use crate::distribute::ranks::Ranks;

/// The parcels that have come for one stage, each with its bytes.
pub type Arrivals<'a> = Vec<(&'a Parcel, DeviceArray<u8>)>;

/// The bytes that some arrays take as a parcel.
pub fn parcel_bytes(arrays: &[DeviceArray<u8>]) -> u64 {
    arrays.iter().map(|array| array.len().next_multiple_of(PARCEL_ALIGNMENT) as u64).sum()
}

impl Ranks {
    /// As [`Ranks::compile`].
    pub(in crate::distribute) fn compile_for_gpu(
        &mut self,
        gpu: &Gpu,
        flow: Flow,
        manifest: Manifest,
        largest: u64,
    ) -> Result<Transfer> {
        let transfer = self.compile(flow, manifest, largest)?;
        let plan = transfer.plan.map(|plan| plan.on_gpu_alone(gpu)).transpose();
        Ok(Transfer { plan: self.all_or_abort(plan)?, ..transfer })
    }

    /// Sends this rank's `arrays`, and gives what comes in each stage to `end_stage`. A rank that has failed sends zeros.
    pub(in crate::distribute) fn transfer_on_gpu(
        &mut self,
        gpu: &Gpu,
        transfer: &Transfer,
        arrays: Vec<DeviceArray<u8>>,
        end_stage: &mut (dyn FnMut(usize, Arrivals) -> Result<()> + Send),
    ) -> Result<()> {
        let Transfer { flow, plan, coming, first_stage, stages, .. } = transfer;
        let (is_working, _span) = (self.control.is_working(), self.start_running(transfer));
        let (mut outcome, mut arrivals, mut ended) = (Ok(()), Arrivals::new(), 0);
        if let Some(plan) = plan {
            let held = self.all_or_abort(outbox(gpu, arrays, transfer.held_bytes))?;
            if *flow == Flow::Redistribute {
                let wanted = self.all_or_abort(gpu.allocate(transfer.incoming_bytes()))?;
                plan.run([Bind::device("held", &held), Bind::device("wanted", &wanted)])?;
                arrivals = split(coming, &wanted);
            } else {
                let mut read = |arguments: &Arguments| {
                    let (bytes, number) = (arguments.copy_on_gpu(0)?, arguments.integer(1)? as usize);
                    if *flow == Flow::Sum {
                        arrivals.push((&coming[number], bytes));
                        return Ok(());
                    }
                    ended += 1;
                    end_stage(first_stage + number, split(of_stage(coming, first_stage + number), &bytes))
                };
                let mut kernel = |arguments: &mut Arguments| {
                    if is_working && outcome.is_ok() {
                        outcome = read(arguments);
                    }
                    Ok(())
                };
                let is_needed = plan.needed_kernels().next().is_some();
                let kernel = is_needed.then(|| Bind::kernel(flow.kernel(), &mut kernel));
                plan.run([Some(Bind::device("held", &held)), kernel].into_iter().flatten())?;
            }
        }
        let mut rest = first_stage + ended..first_stage + stages;
        let come_in = |stage: usize| arrivals.iter().filter(|(parcel, _)| parcel.stage == stage).cloned().collect();
        self.control.attempt(|| outcome.and_then(|()| rest.try_for_each(|stage| end_stage(stage, come_in(stage)))));
        Ok(())
    }
}

/// So many bytes that start with some arrays, each of them aligned.
fn outbox(gpu: &Gpu, arrays: Vec<DeviceArray<u8>>, bytes: usize) -> Result<DeviceArray<u8>> {
    let (outbox, mut start) = (gpu.zeroed::<u8>(bytes)?, 0);
    for array in arrays {
        gpu.copy(&array, &outbox.slice(start..start + array.len()))?;
        start += array.len().next_multiple_of(PARCEL_ALIGNMENT);
    }
    Ok(outbox)
}

fn split<'a>(parcels: &'a [Parcel], bytes: &DeviceArray<u8>) -> Arrivals<'a> {
    let mut end = 0;
    let next = |parcel: &'a Parcel| {
        end += parcel.bytes as usize;
        (parcel, bytes.slice(end - parcel.bytes as usize..end))
    };
    parcels.iter().map(next).collect()
}
