//! A scripted stand-in for amdgpu's part of `/sys`, and for the HIP library. See README.md.

#[allow(dead_code)]
#[path = "../fake_driver/activity.rs"]
mod activity;
#[allow(dead_code)]
#[path = "../fake_driver/directive.rs"]
mod directive;
#[allow(dead_code)]
#[path = "../fake_driver/functions.rs"]
mod functions;
#[allow(dead_code)]
#[path = "../fake_driver/keys.rs"]
mod keys;
#[path = "../fake_driver/script.rs"]
mod script;

mod card;
mod hip;
mod interpose;
mod kfd;
mod machine;
mod metrics;
mod pci;
mod preload;
mod runtime_pm;
mod snapshot;
mod tree;
mod world;
