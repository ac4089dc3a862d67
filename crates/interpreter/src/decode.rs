//! One instruction, from its text. Every word of the opcode must be understood.

use crate::arithmetic::{Arithmetic, Operation};
use crate::memory::Space;
use crate::number::{Type, constant};
use crate::syntax::Names;
use crate::warp::Collective;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Register(u32),
    Constant(u64),
    Special(Special),
    /// The address of this offset in the function's frame.
    InFrame(u32),
    /// The position of an instruction, once the function has been read.
    Label(u32),
    Function(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    Thread(u8),
    BlockSize(u8),
    Block(u8),
    GridSize(u8),
    Lane,
    SharedBytes,
    Clock,
}

impl Special {
    pub(crate) fn named(word: &str) -> Option<Self> {
        let (name, axis) = word.split_once('.').unwrap_or((word, ""));
        let axis = ["x", "y", "z"].iter().position(|it| *it == axis).map(|it| it as u8);
        Some(match name {
            "%tid" => Self::Thread(axis?),
            "%ntid" => Self::BlockSize(axis?),
            "%ctaid" => Self::Block(axis?),
            "%nctaid" => Self::GridSize(axis?),
            "%laneid" => Self::Lane,
            "%dynamic_smem_size" => Self::SharedBytes,
            "%clock" | "%clock64" | "%globaltimer" => Self::Clock,
            _ => return None,
        })
    }
}

/// How an access is atomic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Atomic {
    pub(crate) is_for_block: bool,
    pub(crate) acquires: bool,
    pub(crate) releases: bool,
}

/// What a read-modify-write makes of the old value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Update {
    Exchange,
    CompareAndSwap,
    Increment,
    Combine(Arithmetic),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    Compute(Arithmetic),
    /// A part of a wider sum: whether it subtracts, whether it takes the carry, and whether it sets it.
    Carry(Type, [bool; 3]),
    /// Operands of this many bits in all, which are copied, packed or unpacked.
    Move(u32),
    Load(Space, Type, Option<Atomic>),
    Store(Space, Type, Option<Atomic>),
    /// `atom`, or `red` if it has no result.
    Update(Space, Type, Atomic, Update),
    /// Whether it is sequentially consistent, as `membar` is.
    Fence(bool),
    StartCopy,
    CommitCopies,
    WaitForCopies,
    Branch,
    BranchByIndex,
    Call,
    Return,
    Exit,
    Trap,
    Sleep,
    ActiveMask,
    /// Whether an address is in this memory.
    IsIn(Space),
    Barrier,
    Collective(Collective),
    Unknown,
}

pub(crate) struct Instruction {
    pub(crate) action: Action,
    /// A predicate, and the value that it must have.
    pub(crate) guard: Option<(u32, bool)>,
    /// With the elements of vectors one after another. An address is two: a base and an offset.
    pub(crate) operands: Vec<Operand>,
    /// How many of them the first operand in the text makes.
    pub(crate) first: usize,
    /// Its place in [`Module::sites`](crate::Module).
    pub(crate) site: u32,
}

/// The words of an opcode that have not been understood yet.
pub(crate) struct Words<'a>(Vec<&'a str>);

impl<'a> Words<'a> {
    /// Removes the first word that is one of these, which are separated by spaces.
    pub(crate) fn one_of(&mut self, choices: &str) -> Option<&'a str> {
        let at = self.0.iter().position(|word| choices.split(' ').any(|it| it == *word))?;
        Some(self.0.remove(at))
    }

    pub(crate) fn has(&mut self, choices: &str) -> bool {
        self.one_of(choices).is_some()
    }

    /// Removes the first type. Pairs of halves are only ever converted to.
    pub(crate) fn of_type(&mut self) -> Option<Type> {
        let at = self.0.iter().position(|it| Type::named(it).is_some() && !it.ends_with("x2"))?;
        Type::named(self.0.remove(at))
    }

    fn space(&mut self) -> Space {
        match self.one_of("global const shared shared::cta local param") {
            Some("global" | "const") => Space::Global,
            Some("shared" | "shared::cta") => Space::Shared,
            Some(_) => Space::Local,
            None => Space::Any,
        }
    }

    fn atomic(&mut self, order: Option<&str>) -> Atomic {
        Atomic {
            is_for_block: self.one_of("cta gpu sys") == Some("cta"),
            acquires: matches!(order, Some("acquire" | "acq_rel")),
            releases: matches!(order, Some("release" | "acq_rel")),
        }
    }
}

/// The opcode of a statement, and its instruction.
pub(crate) fn decode<'a>(
    text: &'a str,
    names: &mut Names<'a>,
    site: u32,
) -> (&'a str, Instruction) {
    let split = |text: &'a str| text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let (guard, text) = text.strip_prefix('@').map_or(("", text), split);
    let (opcode, operands) = split(text.trim_start());
    let mut known = || {
        let guard = match names.operands(guard.trim_start_matches('!')).as_deref() {
            _ if guard.is_empty() => None,
            Some(&[Operand::Register(register)]) => Some((register, !guard.starts_with('!'))),
            _ => return None,
        };
        let groups = groups(operands, names)?;
        let (first, operands) = (groups.first().map_or(0, Vec::len), groups.concat());
        let action = action(opcode).filter(|it| it.takes(first, &operands))?;
        Some(Instruction { action, guard, operands, first, site })
    };
    let unknown =
        Instruction { action: Action::Unknown, guard: None, operands: vec![], first: 0, site };
    (opcode, known().unwrap_or(unknown))
}

/// What each of the operands between commas stands for.
fn groups<'a>(text: &'a str, names: &mut Names<'a>) -> Option<Vec<Vec<Operand>>> {
    let mut depth = 0;
    let pieces = text.split(|letter| {
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        letter == ',' && depth == 0
    });
    let group = |piece: &'a str| {
        if let Some(address) = piece.strip_prefix('[') {
            let address = address.strip_suffix(']')?;
            let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
            let base = *names.operands(base.trim())?.first()?;
            return Some(vec![base, Operand::Constant(constant(offset.trim())?)]);
        }
        let words = piece.split(['{', '}', '(', ')', ',', '|']).map(str::trim);
        let all = words.filter(|it| !it.is_empty()).map(|word| names.operands(word));
        Some(all.collect::<Option<Vec<_>>>()?.concat())
    };
    pieces.map(str::trim).filter(|it| !it.is_empty()).map(group).collect()
}

fn action(opcode: &str) -> Option<Action> {
    let (name, rest) = opcode.split_once('.').unwrap_or((opcode, ""));
    let words = &mut Words(rest.split('.').filter(|it| !it.is_empty()).collect());
    words.has("uni");
    let action = match name {
        "ld" | "st" => {
            // A volatile access is not atomic in Rust, so it counts as a plain one.
            while words.has("v2 v4 volatile weak nc ca cg cs lu cv wb wt") {}
            let order = words.one_of("relaxed acquire release");
            let atomic = order.is_some().then(|| words.atomic(order));
            let make = if name == "ld" { Action::Load } else { Action::Store };
            make(words.space(), words.of_type()?, atomic)
        }
        "atom" | "red" => {
            let order = words.one_of("relaxed acquire release acq_rel");
            let (space, kind, atomic) = (words.space(), words.of_type()?, words.atomic(order));
            let update = match words.one_of("exch cas inc add min max and or xor")? {
                "exch" => Update::Exchange,
                "cas" => Update::CompareAndSwap,
                "inc" => Update::Increment,
                other => Update::Combine(Arithmetic::new(Operation::plain(other)?, kind)),
            };
            Action::Update(space, kind, atomic, update)
        }
        "add" | "sub" | "addc" | "subc" if name.len() == 4 || rest.starts_with("cc") => {
            Action::Carry(
                words.of_type()?,
                [name.starts_with('s'), name.len() == 4, words.has("cc")],
            )
        }
        "membar" => words.has("gl sys").then_some(Action::Fence(true))?,
        "fence" => {
            let order = words.one_of("sc acq_rel");
            words.has("gpu sys").then_some(Action::Fence(order == Some("sc")))?
        }
        "mov" | "cvta" => {
            // Every memory has its own addresses here, so there is nothing to convert.
            let (_, _, count) = (words.has("to"), words.space(), words.one_of("v2 v4"));
            let count = count.map_or(1, |it| if it == "v2" { 2 } else { 4 });
            Action::Move(count * words.of_type()?.bits())
        }
        "cp" => {
            return match rest {
                "async.ca.shared.global" | "async.cg.shared.global" => Some(Action::StartCopy),
                "async.commit_group" => Some(Action::CommitCopies),
                "async.wait_group" => Some(Action::WaitForCopies),
                _ => None,
            };
        }
        "bar" | "barrier" if !rest.starts_with("warp") => {
            while words.has("cta aligned") {}
            words.has("sync").then_some(Action::Barrier)?
        }
        "bar" | "shfl" | "vote" | "match" | "ldmatrix" | "mma" => {
            return Collective::named(opcode).map(Action::Collective);
        }
        "bra" => Action::Branch,
        "brx" => words.has("idx").then_some(Action::BranchByIndex)?,
        "call" => Action::Call,
        "ret" => Action::Return,
        "exit" => Action::Exit,
        "trap" => Action::Trap,
        "nanosleep" => words.of_type().and(Some(Action::Sleep))?,
        "activemask" => words.of_type().and(Some(Action::ActiveMask))?,
        "isspacep" => words.has("shared").then_some(Action::IsIn(Space::Shared))?,
        _ => Action::Compute(Arithmetic::decode(name, words)?),
    };
    words.0.is_empty().then_some(action)
}

impl Action {
    /// Whether these operands are what it needs, so that running it can rely on them.
    fn takes(self, first: usize, operands: &[Operand]) -> bool {
        let rest = operands.len() - first;
        let has_special = operands.iter().any(|it| matches!(it, Operand::Special(_)));
        match self {
            _ if has_special => matches!(self, Self::Move(_)) && (first, rest) == (1, 1),
            Self::Compute(arithmetic) => first == 1 && rest == arithmetic.sources(),
            Self::Carry(..) => (first, rest) == (1, 2),
            Self::Move(_) => first > 0 && rest > 0 && (first == rest || first.min(rest) == 1),
            Self::Load(..) => (1..=4).contains(&first) && rest == 2,
            Self::Store(..) => first == 2 && (1..=4).contains(&rest),
            Self::Update(.., Update::CompareAndSwap) => (first, rest) == (1, 4),
            Self::Update(..) => matches!((first, rest), (1, 3) | (2, 1)),
            Self::IsIn(_) => (first, rest) == (1, 1),
            Self::StartCopy => first == 2 && matches!(rest, 3 | 4),
            Self::Branch => matches!(operands, [Operand::Label(_)]),
            Self::BranchByIndex => first == 1 && rest > 0,
            Self::Call => operands.iter().any(|it| matches!(it, Operand::Function(_))),
            Self::WaitForCopies | Self::Sleep | Self::ActiveMask | Self::Barrier => {
                operands.len() == 1
            }
            Self::Collective(collective) => collective.takes(first, rest),
            _ => operands.is_empty(),
        }
    }
}
