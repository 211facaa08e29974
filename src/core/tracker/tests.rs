//! The tracker beside a startd that answers at once, on virtual time.

use super::*;

const EPOCH: f64 = 1_000_000.0;
const UNDER_STARTD: Vantage = Vantage { by_hand: false, hidden: false };
const HIDDEN: Vantage = Vantage { by_hand: false, hidden: true };
const BY_HAND: Vantage = Vantage { by_hand: true, hidden: false };

struct Node {
    tracker: Tracker,
    clock: Clock,
    slots: Vec<Slot>,
    queries: Vec<f64>,
    /// The jobs that the core knows of, each with its number of GPUs once it is described.
    known: BTreeMap<JobKey, Option<u32>>,
}

fn at(seconds: f64) -> BootTime {
    BootTime::BOOT + Duration::from_secs_f64(seconds)
}

impl Node {
    fn new(vantage: Vantage) -> Self {
        let (tracker, clock) = (Tracker::new(vantage, BootTime::NEVER), Clock::default());
        let mut node =
            Self { tracker, clock, slots: Vec::new(), queries: Vec::new(), known: BTreeMap::new() };
        node.set_clock(1000.0);
        node
    }

    fn set_clock(&mut self, seconds: f64) {
        self.clock.set(at(seconds), UnixTime::from_seconds(EPOCH + seconds));
    }

    fn time(&self) -> f64 {
        self.clock.now.since(BootTime::BOOT).as_secs_f64()
    }

    /// A slot that has just begun a job.
    fn slot(&self, starter: u32, gpu_count: u32) -> Slot {
        let start = Some(UnixTime::from_seconds(EPOCH + self.time().floor()));
        let job =
            JobInfo { slot: format!("slot{starter}"), start, gpu_count, ..JobInfo::default() };
        Slot { job, starter: Some(starter), ..Slot::default() }
    }

    fn start(&mut self, slot: Slot, starter: u32) -> JobKey {
        let key = JobKey { starter, started: self.clock.now };
        let name = Some(slot.job.slot.clone()).filter(|_| !self.tracker.vantage.hidden);
        self.tracker.saw_starter(key, name, self.clock.now);
        self.slots.push(slot);
        key
    }

    fn start_program(&mut self, starter: u32, gpu_count: u32) -> JobKey {
        let key = self.start(self.slot(starter, gpu_count), starter);
        self.tracker.saw_program(starter, Some(key.started));
        key
    }

    fn run(&mut self, seconds: f64) {
        let end = self.time() + seconds;
        while self.tracker.query_due() <= at(end) {
            self.set_clock(
                self.time().max(self.tracker.query_due().since(BootTime::BOOT).as_secs_f64()),
            );
            self.queries.push((self.time() * 10.0).round() / 10.0 - 1000.0);
            self.tracker.saw_slots(self.clock.now, &self.slots, &self.clock);
        }
        self.set_clock(end);
        for event in self.tracker.take_events() {
            match event {
                JobEvent::Started { job, .. } => _ = self.known.entry(job).or_default(),
                JobEvent::Described(job, info) => {
                    *self.known.get_mut(&job).unwrap() = Some(info.gpu_count)
                }
                JobEvent::Ended(job) => _ = self.known.remove(&job),
                JobEvent::ProgramStarted(..) | JobEvent::ProgramRunsSince(..) => {}
            }
        }
    }

    #[track_caller]
    fn assert_queries(&self, times: &[f64]) {
        let is_near = |(a, b): (&f64, &f64)| (a - b).abs() < 0.01;
        let queries = &self.queries;
        assert!(
            queries.len() == times.len() && queries.iter().zip(times).all(is_near),
            "{queries:?}"
        );
    }
}

#[test]
fn a_slots_ad_on_disk_spares_the_startd_a_query() {
    let mut node = Node::new(UNDER_STARTD);
    let job = node.start_program(1, 2);
    node.run(1.0);
    assert_eq!(node.known, [(job, None)].into());
    node.tracker.saw_slot_on_disk(1, Some(&node.slots[0]), &node.clock);
    node.run(3600.0);
    assert_eq!(node.known, [(job, Some(2))].into());
    node.assert_queries(&[]);
}

#[test]
fn the_startd_is_asked_soon_after_a_program_starts_and_later_while_input_is_fetched() {
    let mut node = Node::new(UNDER_STARTD);
    node.start_program(1, 1);
    node.run(100.0);
    node.start(node.slot(2, 1), 2);
    node.run(100.0);
    node.assert_queries(&[1.2, 110.0]);
    assert!(node.known.values().eq(&[Some(1), Some(1)]));
}

#[test]
fn jobs_that_are_on_a_gpu_share_few_queries() {
    let mut node = Node::new(UNDER_STARTD);
    for starter in 1..=60 {
        let job = node.start_program(starter, 1);
        node.tracker.saw_on_gpu(job, format!("slot{starter}"), node.clock.now);
        node.run(1.0);
    }
    node.run(100.0);
    node.assert_queries(&[2.0, 32.0, 62.0]);
    assert!(node.known.values().eq(&[Some(1); 60]));
}

#[test]
fn a_stream_of_cpu_jobs_costs_a_query_every_half_minute_unless_a_gpu_has_a_new_user() {
    let mut node = Node::new(UNDER_STARTD);
    for starter in 1..=300 {
        node.start_program(starter, 0);
        node.run(2.0);
    }
    assert!((20..=26).contains(&node.queries.len()), "{:?}", node.queries);
    let job = node.start_program(301, 1);
    node.tracker.saw_untraced_process();
    node.run(3.5);
    assert_eq!(node.known[&job], Some(1));
}

#[test]
fn a_static_slot_without_a_gpu_is_asked_about_only_once() {
    let mut node = Node::new(UNDER_STARTD);
    let slot = Slot { is_static: true, ..node.slot(1, 0) };
    for starter in 1..=5 {
        let job = node.start(slot.clone(), starter);
        node.run(60.0);
        assert_eq!(node.known, [(job, Some(0))].into());
        node.tracker.saw_end(job, node.clock.now);
    }
    node.assert_queries(&[10.0]);
}

#[test]
fn an_answer_is_not_about_a_starter_that_was_found_after_the_question() {
    let mut node = Node::new(UNDER_STARTD);
    let (asked_at, last_job) = (node.clock.now, Slot { starter: None, ..node.slot(1, 4) });
    node.run(0.1);
    let job = node.start(Slot { starter: None, ..node.slot(1, 1) }, 7);
    node.tracker.saw_slots(asked_at, &[last_job], &node.clock);
    node.run(60.0);
    assert_eq!(node.known, [(job, Some(1))].into());
}

#[test]
fn a_starter_that_no_slot_has_is_asked_about_less_and_less() {
    let mut node = Node::new(UNDER_STARTD);
    node.start(node.slot(1, 1), 2);
    node.run(1000.0);
    node.assert_queries(&[10.0, 70.0, 140.0, 280.0, 560.0]);
}

#[test]
fn a_pid_that_is_used_again_ends_the_job_that_had_it() {
    let mut node = Node::new(UNDER_STARTD);
    node.start_program(1, 1);
    node.run(5.0);
    let next = node.start_program(1, 1);
    node.run(0.0);
    assert_eq!(node.known, [(next, None)].into());
}

#[test]
fn a_successor_passes_over_the_jobs_that_start_after_it() {
    let mut node = Node::new(UNDER_STARTD);
    node.tracker.last_start = node.clock.now;
    let early = node.start_program(1, 1);
    node.run(5.0);
    node.start_program(2, 1);
    node.run(60.0);
    assert_eq!(node.known, [(early, Some(1))].into());
}

#[test]
fn a_hidden_starter_is_dated_by_its_slot_or_else_is_another_startds() {
    let mut node = Node::new(HIDDEN);
    let slot = node.slot(1, 1);
    node.run(500.0);
    node.start(slot, 1);
    node.start(node.slot(2, 0), 3);
    node.run(20.0);
    assert_eq!(node.known, [(JobKey { starter: 1, started: at(1000.5) }, Some(1))].into());
}

#[test]
fn where_slots_name_no_hidden_starter_a_job_lasts_as_long_as_its_slot_has_it() {
    let mut node = Node::new(HIDDEN);
    let starter = node.start(Slot { starter: None, ..node.slot(1, 2) }, 1);
    node.run(100.0);
    assert!(node.known.values().eq(&[Some(2)]) && !node.known.contains_key(&starter));
    node.slots[0].job.start = None;
    node.tracker.saw_end(starter, node.clock.now);
    node.run(100.0);
    assert_eq!(node.known, [].into());
    node.assert_queries(&[10.0, 130.0]);
}

#[test]
fn by_hand_another_startds_starter_counts_only_on_a_gpu_and_takes_no_slot_of_its_name() {
    let mut node = Node::new(BY_HAND);
    let slot = Slot { starter: None, ..node.slot(1, 2) };
    let ours = node.start(slot.clone(), 1);
    node.run(20.0);
    let other = node.start(slot, 2);
    node.run(20.0);
    assert_eq!(node.known, [(ours, Some(2))].into());
    node.tracker.saw_on_gpu(other, "slot1".to_owned(), node.clock.now);
    node.run(200.0);
    assert_eq!(node.known, [(ours, Some(2)), (other, None)].into());
}
