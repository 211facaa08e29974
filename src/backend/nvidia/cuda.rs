//! CUDA's driver API: the list of GPUs, and memory for `-backend cuda`.

pub mod call;

use crate::backend::{Calls, Driver, c_text, device_id};
use crate::model::*;
use call::{check, cuda};
use libloading::Library;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

type Context = *mut c_void;

const ATTRIBUTE_COMPUTE_MODE: c_int = 20;
const COMPUTE_MODE_DEFAULT: c_int = 0;

pub struct CudaDriver {
    library: Library,
    cards: BTreeMap<u32, Card>,
}

struct Card {
    device: c_int,
    uuid: DeviceId,
    context: Option<Context>,
}

impl CudaDriver {
    pub fn load() -> Probe<Self> {
        Ok(Self { library: call::open(&crate::os::libraries::cuda())?, cards: BTreeMap::new() })
    }
}

impl Card {
    /// Memory in use, our own context included. The context exists only in the default compute
    /// mode, since in any other it would lock a job out.
    fn memory(&mut self, library: &Library) -> Probe<Memory> {
        let mut mode: c_int = -1;
        // SAFETY: the signature is cuda.h's, and `mode` outlives the call.
        let known = unsafe {
            cuda!(library, cuDeviceGetAttribute(
                &mut mode => *mut c_int, ATTRIBUTE_COMPUTE_MODE => c_int, self.device => c_int
            ))
        };
        if known.is_err() || mode != COMPUTE_MODE_DEFAULT {
            if self.context.take().is_some() {
                // SAFETY: the signature is cuda.h's, and this undoes our one retain.
                unsafe {
                    cuda!(library, cuDevicePrimaryCtxRelease_v2(self.device => c_int)).or_else(
                        |_| cuda!(library, cuDevicePrimaryCtxRelease(self.device => c_int)),
                    )
                }?;
            }
            known?;
            let text = "not in the default compute mode, where a context would lock jobs out";
            return Err(Fault::new(FaultKind::Unsupported, text));
        }
        let mut context = self.context.unwrap_or_default();
        if self.context.is_none() {
            // SAFETY: the signature is cuda.h's, and `context` outlives the call.
            unsafe {
                cuda!(library, cuDevicePrimaryCtxRetain(
                    &mut context => *mut Context, self.device => c_int
                ))
            }?;
            self.context = Some(context);
        }
        let (mut free, mut total) = (0_usize, 0_usize);
        // SAFETY: the signatures are cuda.h's, the context is retained, and both outputs
        // outlive the call.
        unsafe {
            cuda!(library, cuCtxSetCurrent(context => Context))?;
            cuda!(library, cuMemGetInfo_v2(&mut free => *mut usize, &mut total => *mut usize))?;
        }
        let used = total.checked_sub(free).ok_or_else(|| {
            Fault::new(FaultKind::Other, "cuMemGetInfo: more memory free than there is")
        })?;
        Ok(Memory::new(used as u64, total as u64, Source::Cuda))
    }
}

impl Driver for CudaDriver {
    fn count(&mut self, _: &mut Calls) -> Probe<u32> {
        let mut count: c_int = 0;
        // SAFETY: the signature is cuda.h's, and `count` outlives the call.
        unsafe { cuda!(self.library, cuDeviceGetCount(&mut count => *mut c_int)) }?;
        Ok(count.try_into().unwrap_or(0))
    }

    fn identify(&mut self, index: u32, _: &mut Calls) -> Probe<Identity> {
        let (mut device, mut bytes, mut name): (c_int, _, _) = (0, [0_u8; 16], [0_u8; 256]);
        // SAFETY: the signatures are cuda.h's, a CUuuid is 16 bytes, and the length given for
        // the name is within its buffer.
        unsafe {
            cuda!(self.library, cuDeviceGet(&mut device => *mut c_int, index as c_int => c_int))?;
            cuda!(self.library, cuDeviceGetUuid(&mut bytes => *mut [u8; 16], device => c_int))?;
            // A GPU without a name is still worth listing.
            let _ = cuda!(self.library, cuDeviceGetName(
                name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int
            ));
        }
        let uuid = device_id(format!("GPU-{}", call::uuid_text(bytes)))?;
        let card = Card { device, uuid: uuid.clone(), context: None };
        self.cards.entry(index).or_insert(card);
        Ok(Identity { uuid, name: c_text(&name) })
    }

    fn read(&mut self, index: u32, _: SlowCalls, calls: &mut Calls) -> Probe<CardReading> {
        let card = self.cards.get_mut(&index);
        let card = card.ok_or_else(|| Fault::new(FaultKind::Other, "the GPU is not open"))?;
        let memory = match calls.timed("cuMemGetInfo", || card.memory(&self.library)) {
            Err(fault) if !fault.is_limitation() => return Err(fault),
            memory => memory,
        };
        let lacks = |what| Fault::new(FaultKind::Unsupported, format!("CUDA has no {what}"));
        let look = Look::new(calls.now(), memory, Err(lacks("process list")));
        let device = DeviceReading::new(card.uuid.clone(), Err(lacks("utilization query")), look);
        Ok(CardReading { at: calls.now(), devices: vec![device], ..CardReading::default() })
    }
}
