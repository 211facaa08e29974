//! A scripted stand-in for NVIDIA's kernel module, under NVIDIA's own NVML. See README.md.

// The shared world asks which build of the fake driver it is in.
#![allow(unexpected_cfgs)]

#[allow(dead_code)]
#[path = "../fake_driver/activity.rs"]
mod activity;
#[allow(dead_code)]
#[path = "../fake_driver/directive.rs"]
mod directive;
#[allow(dead_code)]
#[path = "../fake_driver/functions.rs"]
mod functions;
#[path = "../fake_amd/interpose.rs"]
mod interpose;
#[allow(dead_code)]
#[path = "../fake_driver/keys.rs"]
mod keys;
#[path = "../fake_driver/script.rs"]
mod script;
#[allow(dead_code)]
#[path = "../fake_driver/world.rs"]
mod world;

mod abi;
mod card;
mod control;
mod counters;
mod device;
mod events;
mod files;
mod health;
mod ioctl;
mod kernel;
mod log;
mod mappings;
mod memory;
mod mig;
mod objects;
mod page;
mod preload;
mod samples;
mod sensors;
mod system;
