//! One thread's turn: it runs until it has to wait, or has used an atomic.

use std::collections::HashMap;

use crate::accesses::{kind_of, updated};
use crate::decode::{Action, Instruction, Operand, Special};
use crate::history::Kind;
use crate::memory::{GARBAGE, LOCAL, Memory, Space, Trouble};
use crate::number::Type;
use crate::order::{Facts, Order, View};
use crate::syntax::Function;
use crate::{Launch, Module};

/// The most instructions in a turn, so that a loop which waits for another thread lets it run.
const TURN: u32 = 1 << 14;

/// Why a turn ended.
#[derive(Clone, Copy)]
pub(crate) enum Pause<'a> {
    Ready,
    /// At the barrier with this number.
    Barrier(u64, &'a Instruction),
    /// At an instruction that lanes of a warp execute together.
    Warp(&'a Instruction),
    Exited,
}

/// Why a thread cannot go on from an instruction.
pub(crate) enum Fault {
    Access(u64, Kind, Trouble),
    Trap,
    Unknown,
}

/// What all threads of a launch share.
pub(crate) struct World<'a> {
    pub(crate) module: &'a Module,
    pub(crate) launch: &'a Launch<'a>,
    pub(crate) global: Memory,
    pub(crate) order: Order,
    /// What the value of an atomic releases, and how often it has been written. The key is its address,
    /// with its block if that is in shared memory.
    pub(crate) released: HashMap<(u64, Option<u32>), (Facts, u32)>,
    pub(crate) instructions: u64,
}

/// What the threads of a block share.
pub(crate) struct Neighbourhood {
    pub(crate) number: u32,
    pub(crate) position: [u32; 3],
    pub(crate) shared: Memory,
    /// The time of the last barrier.
    pub(crate) barrier: u32,
}

struct Frame<'a> {
    function: &'a Function,
    next: usize,
    registers: Vec<u64>,
    /// Where its local memory starts.
    base: usize,
}

/// An asynchronous copy, which lands when it is waited for.
struct Copy {
    to: u64,
    data: Vec<u8>,
    site: u32,
    /// How many groups had been closed before it.
    group: u64,
}

pub(crate) struct Thread<'a> {
    /// Its number in the launch.
    pub(crate) number: u32,
    pub(crate) pause: Pause<'a>,
    pub(crate) view: View,
    /// Whether its last fence was sequentially consistent, so that a barrier passes its effect on.
    pub(crate) shares_fences: bool,
    position: [u32; 3],
    frame: Frame<'a>,
    callers: Vec<Frame<'a>>,
    pub(crate) local: Vec<u8>,
    copies: Vec<Copy>,
    closed_groups: u64,
    carry: bool,
    /// The last atomic that it read and the number of that value, which a loop need not learn twice.
    pub(crate) last_seen: (u64, u32),
}

impl<'a> Thread<'a> {
    /// A thread at the start of a kernel, whose frame holds the arguments.
    pub(crate) fn new(number: u32, position: [u32; 3], kernel: &'a Function, frame: &[u8]) -> Self {
        Self {
            number,
            pause: Pause::Ready,
            view: View::default(),
            shares_fences: true,
            position,
            frame: Frame {
                function: kernel,
                next: 0,
                registers: vec![0; kernel.registers],
                base: 0,
            },
            callers: Vec::new(),
            local: frame.to_vec(),
            copies: Vec::new(),
            closed_groups: 0,
            carry: false,
            last_seen: (0, 0),
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Register(register) => self.frame.registers[register as usize],
            Operand::Constant(bits) => bits,
            Operand::InFrame(offset) => LOCAL + self.frame.base as u64 + u64::from(offset),
            Operand::Label(position) => position.into(),
            Operand::Special(_) | Operand::Function(_) => 0,
        }
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, operand: Operand, bits: u64) {
        if let Operand::Register(register) = operand {
            self.frame.registers[register as usize] = bits;
        }
    }

    /// The address that starts at this position among the operands.
    #[inline(always)]
    pub(crate) fn address(&self, operands: &[Operand], at: usize) -> u64 {
        self.get(operands[at]).wrapping_add(self.get(operands[at + 1]))
    }

    /// Takes a turn. An error has the site of the instruction.
    pub(crate) fn run(
        &mut self,
        world: &mut World<'a>,
        block: &mut Neighbourhood,
    ) -> Result<Pause<'a>, (u32, Fault)> {
        for _ in 0..TURN {
            let Some(instruction) = self.frame.function.instructions.get(self.frame.next) else {
                return Ok(self.leave().unwrap_or(Pause::Ready));
            };
            self.frame.next += 1;
            world.instructions += 1;
            let is_skipped = |(predicate, due): (u32, bool)| {
                (self.frame.registers[predicate as usize] & 1 == 1) != due
            };
            let operands = &instruction.operands[..];
            match instruction.action {
                _ if instruction.guard.is_some_and(is_skipped) => {}
                Action::Compute(arithmetic) => {
                    let result = arithmetic.apply(|at| self.get(operands[at + 1]));
                    self.set(operands[0], result);
                }
                Action::Branch => self.frame.next = self.get(operands[0]) as usize,
                _ => match self.execute(instruction, world, block) {
                    Ok(None) => {}
                    Ok(Some(pause)) => return Ok(pause),
                    Err(fault) => return Err((instruction.site, fault)),
                },
            }
        }
        Ok(Pause::Ready)
    }

    fn execute(
        &mut self,
        instruction: &'a Instruction,
        world: &mut World<'a>,
        block: &mut Neighbourhood,
    ) -> Result<Option<Pause<'a>>, Fault> {
        let &Instruction { action, first, site, .. } = instruction;
        let operands = &instruction.operands[..];
        let (head, tail) = operands.split_at(first);
        let mut data = [0; 32];
        match action {
            Action::Move(bits) => self.copy_registers(head, tail, bits, world, block),
            Action::Carry(kind, [subtracts, takes, sets]) => {
                let [a, b] =
                    [0, 1].map(|at| Type::Unsigned(kind.bits() as u8).integer(self.get(tail[at])));
                let b = b + i128::from(takes && self.carry);
                let sum = if subtracts { a - b } else { a + b };
                self.carry = if sets { sum >> kind.bits() != 0 } else { self.carry };
                self.set(head[0], sum as u64);
            }
            Action::Load(space, kind, atomic) => {
                let (address, data) = (self.address(tail, 0), &mut data[..first * kind.bytes()]);
                self.access((space, address), data, kind_of(atomic, false), site, world, block)?;
                for (&register, bytes) in head.iter().zip(data.chunks(kind.bytes())) {
                    self.set(register, kind.extend(from_bytes(bytes)));
                }
                return Ok(atomic
                    .map(|it| self.synchronise((address, kind), it, true, None, world, block)));
            }
            Action::Store(space, kind, atomic) => {
                let (address, data) =
                    (self.address(head, 0), &mut data[..tail.len() * kind.bytes()]);
                for (&value, bytes) in tail.iter().zip(data.chunks_mut(kind.bytes())) {
                    bytes.copy_from_slice(&self.get(value).to_le_bytes()[..bytes.len()]);
                }
                self.access((space, address), data, kind_of(atomic, true), site, world, block)?;
                let write = Some(false);
                return Ok(atomic
                    .map(|it| self.synchronise((address, kind), it, false, write, world, block)));
            }
            Action::Update(space, kind, atomic, update) => {
                let (result, operands) = operands.split_at(first % 2);
                let (address, data) = (self.address(operands, 0), &mut data[..kind.bytes()]);
                let memory = world.memory(address, block);
                let found = memory.find(address, data.len());
                let old =
                    found.map_or(0, |(at, range)| from_bytes(&memory.arrays[at].bytes[range]));
                let new = updated(update, kind, address, old, |at| self.get(operands[2 + at]));
                data.copy_from_slice(&new.unwrap_or(old).to_le_bytes()[..kind.bytes()]);
                let access = kind_of(Some(atomic), new.is_some());
                self.access((space, address), data, access, site, world, block)?;
                result.iter().for_each(|&register| self.set(register, kind.extend(old)));
                let (reads, write) = (!result.is_empty(), new.and(Some(true)));
                return Ok(Some(self.synchronise(
                    (address, kind),
                    atomic,
                    reads,
                    write,
                    world,
                    block,
                )));
            }
            Action::Fence(is_sequential) => {
                let observed = std::mem::take(&mut self.view.observed);
                self.view.known = world.order.join(self.view.known, observed);
                self.view.released = world.order.past(self.number, self.view);
                self.shares_fences = is_sequential;
            }
            Action::StartCopy => {
                let len = (self.get(tail[2]) as usize).min(16);
                let read = tail.get(3).map_or(len, |&it| (self.get(it) as u32 as usize).min(len));
                let (to, from) = (self.address(head, 0), (Space::Global, self.address(tail, 0)));
                if read > 0 {
                    self.access(from, &mut data[..read], Kind::Read, site, world, block)?;
                }
                // It may land at any time from now on, so until the wait its place holds nothing.
                let garbage = &mut GARBAGE.to_le_bytes().repeat(4)[..len];
                self.access((Space::Shared, to), garbage, Kind::Write, site, world, block)?;
                self.copies.push(Copy {
                    to,
                    data: data[..len].into(),
                    site,
                    group: self.closed_groups,
                });
            }
            Action::CommitCopies => self.closed_groups += 1,
            Action::WaitForCopies => {
                let due = self.closed_groups.saturating_sub(self.get(head[0]));
                let landed = Vec::from_iter(self.copies.extract_if(.., |it| it.group < due));
                for Copy { to, mut data, site, .. } in landed {
                    self.access((Space::Shared, to), &mut data, Kind::Write, site, world, block)?;
                }
            }
            Action::BranchByIndex => {
                let target = tail.get(self.get(head[0]) as u32 as usize).ok_or(Fault::Trap)?;
                self.frame.next = self.get(*target) as usize;
            }
            Action::Call => self.call(operands, world.module)?,
            Action::Return => return Ok(self.leave()),
            Action::Exit => return Ok(Some(Pause::Exited)),
            Action::Trap => return Err(Fault::Trap),
            Action::Sleep => return Ok(Some(Pause::Ready)),
            // From Volta on, a lane may always find itself alone.
            Action::ActiveMask => self.set(head[0], 1 << (self.number % 32)),
            Action::IsIn(space) => {
                self.set(head[0], (Space::of(self.get(tail[0])) == space).into())
            }
            Action::Barrier => {
                return Ok(Some(Pause::Barrier(self.get(head[0]) & 15, instruction)));
            }
            Action::Collective(_) => return Ok(Some(Pause::Warp(instruction))),
            Action::Unknown | Action::Compute(_) | Action::Branch => return Err(Fault::Unknown),
        }
        Ok(None)
    }

    fn copy_registers(
        &mut self,
        to: &[Operand],
        from: &[Operand],
        bits: u32,
        world: &World,
        block: &Neighbourhood,
    ) {
        let value = |thread: &Self, operand| match operand {
            Operand::Special(Special::Thread(axis)) => thread.position[axis as usize].into(),
            Operand::Special(Special::BlockSize(axis)) => world.launch.block[axis as usize].into(),
            Operand::Special(Special::Block(axis)) => block.position[axis as usize].into(),
            Operand::Special(Special::GridSize(axis)) => world.launch.grid[axis as usize].into(),
            Operand::Special(Special::Lane) => (thread.number % 32).into(),
            Operand::Special(Special::SharedBytes) => world.launch.shared_bytes.into(),
            Operand::Special(Special::Clock) => world.instructions,
            _ => thread.get(operand),
        };
        let part = Type::Unsigned((bits / to.len().max(from.len()) as u32).clamp(1, 64) as u8);
        let shift = |at: usize| at as u32 * part.bits();
        if to.len() == from.len() {
            to.iter().zip(from).for_each(|(&to, &from)| self.set(to, value(self, from)));
        } else if let &[whole] = from {
            let whole = self.get(whole);
            (0..to.len()).for_each(|at| self.set(to[at], whole.unbounded_shr(shift(at))));
        } else {
            let parts =
                (0..from.len()).map(|at| part.extend(self.get(from[at])).unbounded_shl(shift(at)));
            self.set(to[0], parts.sum());
        }
    }

    /// The operands are the results, the function and the arguments.
    fn call(&mut self, operands: &[Operand], module: &'a Module) -> Result<(), Fault> {
        /// A GPU's stack would have overflowed long before.
        const DEEPEST: usize = 1000;
        let function = operands.iter().find_map(|it| match it {
            Operand::Function(number) => module.functions.get(*number as usize),
            _ => None,
        });
        let function = function.filter(|it| it.slots.len() + 1 == operands.len());
        let function = function.filter(|_| self.callers.len() < DEEPEST).ok_or(Fault::Unknown)?;
        let (base, results) = (self.local.len(), function.results);
        self.local.resize(base + function.frame_bytes, 0);
        for (argument, &[offset, len]) in
            operands[results + 1..].iter().zip(&function.slots[results..])
        {
            let Operand::InFrame(from) = *argument else { return Err(Fault::Unknown) };
            let from = self.frame.base + from as usize;
            self.local.copy_within(from..from + len, base + offset);
        }
        let frame = Frame { function, next: 0, registers: vec![0; function.registers], base };
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        Ok(())
    }

    /// Returns from a function, or exits from the kernel.
    fn leave(&mut self) -> Option<Pause<'a>> {
        let Some(caller) = self.callers.pop() else { return Some(Pause::Exited) };
        let Frame { function, base, .. } = std::mem::replace(&mut self.frame, caller);
        let call = &self.frame.function.instructions[self.frame.next - 1];
        for (result, &[offset, len]) in
            call.operands.iter().zip(&function.slots[..function.results])
        {
            if let Operand::InFrame(to) = *result {
                let from = base + offset;
                self.local.copy_within(from..from + len, self.frame.base + to as usize);
            }
        }
        self.local.truncate(base);
        None
    }
}

impl World<'_> {
    pub(crate) fn memory<'m>(&'m self, address: u64, block: &'m Neighbourhood) -> &'m Memory {
        if Space::of(address) == Space::Shared { &block.shared } else { &self.global }
    }
}

#[inline]
pub(crate) fn from_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}
