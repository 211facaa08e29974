//! The tree of objects that a process allocates: clients, and under them devices and the rest.

use crate::abi::{INVALID_ARGUMENT, Params, Status, plain};
use crate::directive::Place;
use crate::events::Listener;
use crate::kernel::Kernel;

/// The classes that matter here. An object of any other is only remembered.
pub mod class {
    pub const CLIENTS: [u32; 3] = [0x00, 0x01, 0x41];
    pub const EVENT: u32 = 0x79;
    pub const DEVICE: u32 = 0x80;
    pub const SHARED_PAGE: u32 = 0xde;
    pub const SUBDEVICE: u32 = 0x2080;
    pub const GPU_INSTANCE: u32 = 0xc637;
    pub const COUNTERS: u32 = 0xcbca;
}

#[derive(Clone, Copy)]
pub struct Object {
    pub client: u32,
    pub parent: u32,
    pub handle: u32,
    pub class: u32,
    pub card: Option<u8>,
    pub listener: Option<Listener>,
    instance: Option<u8>,
}

#[derive(Default)]
pub struct Objects {
    pub all: Vec<Object>,
    handles_made: u32,
}

plain! {
    /// How both forms of the allocation's ioctl begin.
    pub struct Allocation {
        client: u32,
        parent: u32,
        /// 0 leaves the choice to the driver.
        handle: u32,
        class: u32,
        class_parameters: u64,
    }

    struct GpuInstanceParameters {
        capability: u64,
        id: u32,
    }
}

impl Allocation {
    pub fn class(&self) -> u32 {
        self.class
    }

    pub fn names(&self) -> (u32, u32) {
        (self.client, self.handle)
    }

    fn parameters<T: crate::abi::Plain>(&self) -> Status<T> {
        // SAFETY: each caller asks for the start of what its class is allocated with, and the
        // library leaves that alone during the ioctl.
        unsafe { Params::new(self.class_parameters, size_of::<T>()) }.take().copied()
    }
}

impl Objects {
    pub fn find(&self, client: u32, handle: u32) -> Option<&Object> {
        self.all.iter().find(|it| (it.client, it.handle) == (client, handle))
    }

    /// A client that has allocated a GPU instance sees that in place of the card.
    pub fn place(&self, client: u32, handle: u32) -> Option<Place> {
        let gpu = self.find(client, handle)?.card?;
        let mut own = self.all.iter().filter(|it| it.client == client && it.card == Some(gpu));
        Some(Place { gpu, instance: own.find_map(|it| it.instance) })
    }

    /// Frees an object and all that is under it.
    pub fn free(&mut self, client: u32, handle: u32) {
        self.all.retain(|it| (it.client, it.handle) != (client, handle));
        while let Some(child) =
            self.all.iter().find(|it| (it.client, it.parent) == (client, handle))
        {
            self.free(client, child.handle);
        }
    }
}

pub fn allocate(kernel: &mut Kernel, request: &mut Allocation) -> Status {
    const FIRST_HANDLE: u32 = 0xc1d0_0001;
    if request.handle == 0 {
        request.handle = FIRST_HANDLE + kernel.objects.handles_made;
        kernel.objects.handles_made += 1;
    }
    if class::CLIENTS.contains(&request.class) {
        request.client = request.handle;
    }
    let Allocation { client, parent, handle, class, .. } = *request;
    let card = kernel.objects.find(client, parent).and_then(|parent| parent.card);
    let mut object = Object { client, parent, handle, class, card, listener: None, instance: None };
    match class {
        class::DEVICE => object.card = u8::try_from(request.parameters::<u32>()?).ok(),
        class::EVENT => object.listener = Listener::new(kernel, request.parameters()?),
        class::GPU_INSTANCE => {
            let id = request.parameters::<GpuInstanceParameters>()?.id;
            let card =
                kernel.device(Place { gpu: card.ok_or(INVALID_ARGUMENT)?, instance: None })?;
            let found = card.instances().find(|instance| instance.gpu_instance_id() == id);
            object.instance = found.ok_or(INVALID_ARGUMENT)?.place.instance;
        }
        _ => {}
    }
    kernel.objects.all.push(object);
    Ok(())
}
