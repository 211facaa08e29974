//! The machine that the directives describe. It is the same in every process.

use crate::card::Card;
use crate::directive::amd::keys::Address;
use crate::directive::amd::{self, Fault, Pci};
use crate::directive::{Directive, Micros};
use crate::tree::Tree;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct World {
    /// Includes those that were removed.
    pub cards: BTreeMap<u8, Card>,
    pub nvidia: BTreeSet<u8>,
    pub others: BTreeMap<Address, Pci>,
    pub unloaded: bool,
    pub cpu_nodes: Option<u8>,
    faults: Vec<(Option<u8>, String, Option<Fault>)>,
    tree: OnceCell<Tree>,
}

impl World {
    pub fn apply(&mut self, time: Micros, directive: Directive) -> Result<(), String> {
        match directive {
            Directive::Gpu(n, _) => _ = self.nvidia.insert(n),
            Directive::Remove(n) => _ = self.nvidia.remove(&n),
            Directive::Amd(directive) => self.apply_amd(time, directive)?,
            _ => return Ok(()),
        }
        self.tree.take();
        Ok(())
    }

    fn apply_amd(&mut self, time: Micros, directive: amd::Directive) -> Result<(), String> {
        use amd::Directive::*;
        match directive {
            Card(n, settings) => {
                let new = || crate::card::Card::new(n, time);
                self.cards.entry(n).or_insert_with(new).configure(time, &settings)?;
            }
            Remove(n) => {
                let card = self.card(n)?;
                card.present = false;
                card.end(time, |_| true);
            }
            Load(n, process) => self.card(n)?.load(time, process)?,
            End(place, pid) => {
                let own = (pid, place.instance.unwrap_or(0));
                self.card(place.gpu)?.end(time, |it| (it.pid, it.partition) == own);
            }
            Access(place, state) => {
                let access = &mut self.card(place.gpu)?.access;
                match place.instance {
                    Some(partition) => access[usize::from(partition)] = state,
                    None => access.fill(state),
                }
            }
            Fault(card, file, fault) => self.faults.push((card, file, fault)),
            Pci(address, Some(pci)) => _ = self.others.insert(address, pci),
            Pci(address, None) => _ = self.others.remove(&address),
            Loaded(true) if self.unloaded => {
                self.unloaded = false;
                self.cards.values_mut().for_each(|card| card.restart(time));
            }
            Loaded(true) => {}
            Loaded(false) => {
                self.unloaded = true;
                self.cards.values_mut().for_each(|card| card.end(time, |_| true));
            }
            CpuNodes(count) => self.cpu_nodes = Some(count),
        }
        Ok(())
    }

    fn card(&mut self, n: u8) -> Result<&mut Card, String> {
        self.cards.get_mut(&n).ok_or(format!("there is no card amd{n}"))
    }

    /// The cards that amdgpu drives, in KFD's order.
    pub fn driven(&self) -> impl Iterator<Item = &Card> {
        self.cards.values().filter(|card| card.present && !self.unloaded)
    }

    /// The dies whose power a card reports.
    pub fn package<'a>(&'a self, card: &'a Card) -> impl Iterator<Item = &'a Card> {
        let is_second = |die: &Card| die.keys.model == "mi250-second";
        let next = self.cards.get(&(card.n + 1));
        let second = next.filter(|next| card.keys.model == "mi250" && is_second(next));
        (!is_second(card)).then_some(card).into_iter().chain(second)
    }

    /// An MI300 keeps eight render nodes, whatever its mode.
    pub fn render_minor(&self, card: &Card, partition: u8) -> u32 {
        let earlier = self.cards.range(..card.n).map(|(_, card)| u32::from(card.render_nodes()));
        128 + earlier.sum::<u32>() + u32::from(partition)
    }

    /// The latest fault on a path, which may belong to a card.
    pub fn fault(&self, owner: Option<u8>, path: &str) -> Option<&Fault> {
        let hits = |card: Option<u8>, file: &str| {
            let named = path.strip_suffix(file).is_some_and(|start| start.ends_with('/'));
            (card.is_none() || card == owner) && (named || file == "*")
        };
        self.faults.iter().rfind(|(card, file, _)| hits(*card, file))?.2.as_ref()
    }

    pub fn tree(&self) -> &Tree {
        self.tree.get_or_init(|| Tree::of(self))
    }
}
