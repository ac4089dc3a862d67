//! Watches a GPU through NVML, on a thread of its own, so that a stuck NVML call stalls nothing.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use cuprobe_scenarios::surroundings::Disturbance;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::{Device, Nvml};

/// Holding NVML open also keeps a GPU without persistence mode from being set up for each worker.
pub struct Monitor(Sender<Sender<(usize, ThrottleReasons)>>);

impl Monitor {
    /// Starts watching the GPU at a PCI address. Without one, or without NVML, it sees nothing.
    pub fn start(pci_bus_id: Option<String>) -> Self {
        let (requests, inbox) = mpsc::channel::<Sender<_>>();
        std::thread::spawn(move || {
            let (id, nvml) = (pci_bus_id?, Nvml::init().ok()?);
            let device = nvml.device_by_pci_bus_id(id).ok()?;
            let mut reasons = ThrottleReasons::empty();
            loop {
                let request = inbox.recv_timeout(Duration::from_millis(250));
                reasons |= device.current_throttle_reasons().unwrap_or(ThrottleReasons::empty());
                match request {
                    Ok(reply) => {
                        let _ = reply.send((lasting_processes(&device), reasons));
                        reasons = ThrottleReasons::empty();
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Some(()),
                }
            }
        });
        Self(requests)
    }

    /// What has happened since the last call. Call it while no worker is alive.
    pub fn take(&self) -> Disturbance {
        self.take_without(ThrottleReasons::empty())
    }

    /// The same before any work, when some healthy cards report their power cap as they idle.
    pub fn take_at_rest(&self) -> Disturbance {
        self.take_without(ThrottleReasons::SW_POWER_CAP)
    }

    fn take_without(&self, ignored: ThrottleReasons) -> Disturbance {
        let (reply, answer) = mpsc::channel();
        let answer =
            self.0.send(reply).ok().and_then(|()| answer.recv_timeout(Duration::from_secs(2)).ok());
        let Some((other_processes, reasons)) = answer else { return Disturbance::default() };
        Disturbance { other_processes, throttled_by: causes(reasons - ignored) }
    }
}

/// A worker that has just ended can stay on the list for a moment, so a count is taken twice.
fn lasting_processes(device: &Device) -> usize {
    let count = || device.running_compute_processes_count().unwrap_or(0) as usize;
    // Windows lists every program that has a window.
    if cfg!(windows) || count() == 0 {
        return 0;
    }
    std::thread::sleep(Duration::from_millis(100));
    count()
}

fn causes(reasons: ThrottleReasons) -> Vec<&'static str> {
    let heat = ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN;
    let known = [
        (heat, "heat"),
        (ThrottleReasons::SW_POWER_CAP, "its power limit"),
        (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "the power supply"),
        (ThrottleReasons::HW_SLOWDOWN, "a hardware slowdown"),
    ];
    known.into_iter().filter(|(bits, _)| reasons.intersects(*bits)).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idling_is_not_throttling() {
        assert!(causes(ThrottleReasons::GPU_IDLE).is_empty());
        assert_eq!(
            causes(ThrottleReasons::GPU_IDLE | ThrottleReasons::HW_THERMAL_SLOWDOWN),
            ["heat"]
        );
    }

    #[test]
    fn without_a_gpu_it_sees_nothing() {
        assert_eq!(Monitor::start(None).take(), Disturbance::default());
    }
}
