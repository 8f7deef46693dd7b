//! What one pass over the whole file shows: its functions, and all that refers to their code.

pub(crate) mod calls;
mod escapes;
mod functions;
mod hazards;
mod hidden;
mod imports;
mod interiors;
mod loader;
mod managed;
mod pin;
pub(crate) mod pointers;
mod protection;
mod reachability;
mod redirection;
mod regions;
mod scan;
mod self_reading;
mod shared_labels;
mod site_tables;
mod sweep;

use std::ops::Range;

use afterlink_arch::{Abi, Arch, Instruction, abi_of};
use object::LittleEndian as LE;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::calls::{CrossingFlags, CrossingRegisters};
pub use self::functions::{FunctionExtent, FunctionId};
pub use self::imports::Behaviour;
use self::interiors::Interiors;
use self::managed::Managed;
pub use self::pin::PinReason;
pub use self::regions::Region;
use self::scan::{Findings, Scanner};
use self::site_tables::SiteTables;
use afterlink_elf::file::CodeRanges;
use afterlink_elf::{AddressIndex, AddressSet, Binary};

/// A direct call, or a direct jump that leaves its region.
#[derive(Clone, Copy, Debug)]
pub struct DirectBranch {
    /// The instruction's address.
    pub site: u64,
    /// Where it goes.
    pub target: u64,
    /// The instruction's size.
    pub length: u8,
    /// Whether it is a call.
    pub is_call: bool,
    /// Whether it lies past an address of its own region that the code names, and so may be part of a table.
    pub may_be_data: bool,
}

/// Addresses of code that something other than a function's own direct branches may lead to.
pub(crate) struct Targets {
    /// Called, named by a function symbol, or jumped to from another function.
    pub entered: AddressSet,
    /// Computed by an instruction or stored by a relocation.
    pub taken: AddressSet,
    /// Those of `taken` that an instruction computes.
    pub computed: AddressSet,
    /// Equal to a number, a table offset or a label's symbol, perhaps by chance.
    pub guessed: AddressSet,
    /// The targets of direct calls.
    pub called: AddressSet,
    /// The entry point, and what other files can look up.
    pub exported: AddressSet,
    /// Those of `guessed` that equal a number in a fixed-address file.
    pub numbers: AddressSet,
    /// Whether the program may be able to change its code.
    pub writes_code: bool,
}

impl Targets {
    fn new(binary: &Binary, code: &CodeRanges, found: &Findings, pointers: &[pointers::Pointer]) -> Self {
        let [entered, taken, computed, guessed, called, exported, numbers] =
            [(); 7].map(|()| AddressSet::new(code.span.clone()));
        let add = |sets: [&AddressSet; 2], address| sets.iter().for_each(|set| set.insert(address));
        add([&entered, &exported], binary.header.e_entry.get(LE));
        let calls = found.branches.par_iter().filter(|branch| branch.is_call);
        calls.for_each(|call| called.insert(call.target));
        called.within(code.span.clone()).for_each(|callee| entered.insert(callee));
        // The loader calls the first byte of these.
        for section in [".init", ".fini"].iter().filter_map(|name| binary.section(name)) {
            exported.insert(section.header.sh_addr);
        }
        for symbol in &binary.symbols {
            if symbol.is_exported {
                add([&entered, &exported], symbol.address);
            } else if symbol.is_function && !is_cold_part(symbol.name) {
                entered.insert(symbol.address);
            } else {
                guessed.insert(symbol.address);
            }
        }
        found.code_addresses.iter().for_each(|it| add([&taken, &computed], it.target));
        found.code_guesses.iter().for_each(|it| add([&guessed, &numbers], it.target));
        for pointer in pointers {
            if pointer.is_certain {
                taken.insert(pointer.target);
            } else {
                add([&guessed, &numbers], pointer.target);
            }
        }
        Self { entered, taken, computed, guessed, called, exported, numbers, writes_code: false }
    }

    fn may_be_detoured(&self, entry: u64) -> bool {
        self.writes_code && [&self.taken, &self.exported, &self.numbers].iter().any(|set| set.contains(entry))
    }
}

/// Compilers type the symbol of a split-off part as a function, but nothing calls it.
fn is_cold_part(name: &[u8]) -> bool {
    [&b".cold"[..], b".__part.", b".eh"].iter().any(|mark| memchr::memmem::find(name, mark).is_some())
}

/// A scanned file.
pub struct Program<'a> {
    /// The file.
    pub binary: &'a Binary<'a>,
    /// Its processor.
    pub arch: &'static dyn Arch,
    /// That processor's registers, conventions and sizes.
    pub abi: &'static Abi,
    /// All code but padding, by rising address.
    pub regions: Vec<Region>,
    /// The functions, by rising address. Each region belongs to one.
    pub functions: Vec<FunctionExtent>,
    /// The direct branches between regions, and all direct calls, by rising site.
    pub branches: Vec<DirectBranch>,
    /// Whether the program has its own use for the register by which counters find their shard.
    pub uses_shard_base: bool,
    /// Whether it reaches code by offsets from the GOT, as the large code model does.
    uses_got_offsets: bool,
    pub(crate) code: CodeRanges,
    pub(crate) targets: Targets,
    /// Data that instructions name. A table ends where the next such address is.
    pub(crate) data_references: AddressSet,
    /// If the program can make its constants writable: the words that hold a label, and that data or another function
    /// names.
    pub(crate) shared_labels: Option<AddressSet>,
    pub(crate) probes: AddressSet,
    pub(crate) crossing_flags: CrossingFlags,
    pub(crate) crossing_registers: CrossingRegisters,
    scratch_registers: calls::ScratchRegisters,
    /// The sections of linker stubs.
    stubs: Vec<Range<u64>>,
    region_starts: AddressIndex,
    owners: Vec<FunctionId>,
    behaviours: FxHashMap<u64, Behaviour>,
}

impl<'a> Program<'a> {
    /// Scans every instruction and every pointer of `binary`.
    pub fn scan(binary: &'a Binary<'a>) -> Self {
        let _phase = tracing::info_span!("scan").entered();
        let code = binary.code.clone();
        let ((mut regions, mut behaviours), (pointers, managed)) = rayon::join(
            || (regions::carve(binary), imports::find(binary)),
            || (pointers::find(binary, &code), Managed::detect(binary)),
        );
        let [notable_words, data_references, return_addresses, jump_table_words] =
            [(); 4].map(|()| AddressSet::new(binary.contents()));
        let protectors = behaviours.iter().filter(|it| *it.1 == Behaviour::Protects).map(|it| *it.0);
        pointers.iter().map(|it| it.site).chain(protectors).for_each(|site| notable_words.insert(site));
        let scan = |regions: &[Region]| {
            let scanner = Scanner {
                binary,
                abi: abi_of(binary),
                regions,
                code: &code,
                behaviours: &behaviours,
                pointers: &pointers,
                notable_words: &notable_words,
                data_references: &data_references,
                return_addresses: &return_addresses,
            };
            let found = scanner.run();
            (Targets::new(binary, &code, &found, &pointers), found)
        };

        let lacks_unwind_entries =
            managed == Managed::Nothing && regions::built_without_unwind_entries(&regions);
        if lacks_unwind_entries {
            let (Targets { entered, taken, guessed, .. }, _) = scan(&regions);
            let divided = regions.par_iter().flat_map_iter(|region| match (region.fde, region.pin) {
                (None, None | Some(PinReason::TooLarge)) => {
                    regions::divide(binary, region, &entered, [&taken, &guessed])
                }
                _ => vec![region.clone()],
            });
            regions = divided.collect();
        } else {
            let reason = match managed {
                Managed::Nothing => PinReason::NoUnwindEntry,
                Managed::CodeWithoutUnwindEntries => PinReason::ManagedRuntime,
                Managed::Ranges(ranges) => {
                    let ranges = ranges.into_iter().map(|range| (range, PinReason::ManagedRuntime));
                    hazards::pin_ranges(&mut regions, ranges.collect());
                    PinReason::NoUnwindEntry
                }
            };
            regions.iter_mut().filter(|region| region.fde.is_none()).for_each(|region| region.pin(reason));
        }
        let (mut targets, found) = scan(&regions);
        let protections = protection::obtainable(binary, &regions, &found, &pointers, &behaviours);
        targets.writes_code = protections & protection::EXECUTE != 0;
        hazards::pin_regions(binary, &mut regions, &found, &pointers, &behaviours);

        let note_word = |reader: u32, site| {
            if found.facts[reader as usize].has_indirect_jump {
                jump_table_words.insert(site);
            }
        };
        let table_targets =
            pointers::table_targets(binary, &code, &data_references, &found.table_guesses, &note_word);
        table_targets.iter().for_each(|entry| targets.guessed.insert(entry.target));
        let site_tables = SiteTables {
            binary,
            regions: &regions,
            code: &code,
            return_addresses: &return_addresses,
            jump_table_words: &jump_table_words,
            writes_code: targets.writes_code,
        };
        let named = site_tables.find();
        named.entries.iter().for_each(|&entry| targets.taken.insert(entry));
        hazards::pin_ranges(&mut regions, named.pinned);
        if lacks_unwind_entries {
            reachability::pin_unexplained(binary, &mut regions, &found, &table_targets, &targets);
        }
        reachability::pin_gateways(binary, &mut regions, &found, &targets);
        if binary.is_glibc_loader() {
            loader::pin_callers_of_other_files(&mut regions, &found);
        }

        let crossings = functions::crossings(&regions, &found);
        let ((mut functions, owners), never_returning) = rayon::join(
            || functions::join(binary, &regions, &crossings, &table_targets, &targets),
            || functions::never_returning(&found, &crossings),
        );
        for jump in crossings.iter().filter(|jump| owners[jump.from as usize] != owners[jump.to as usize]) {
            targets.entered.insert(jump.target);
        }
        // A jump into padding has no region, but still rules out a patch there.
        let jumps = found.branches.par_iter().filter(|branch| !branch.is_call);
        let into_padding = jumps.filter(|jump| regions::containing(&regions, jump.target).is_none());
        into_padding.for_each(|jump| targets.guessed.insert(jump.target));
        for (region, _) in regions.iter().zip(never_returning).filter(|&(_, never)| never) {
            behaviours.insert(region.range.start, Behaviour::NeverReturns);
        }

        let interiors = Interiors {
            binary,
            regions: &regions,
            functions: &functions,
            owners: &owners,
            found: &found,
            entered: &targets.entered,
            return_addresses: &return_addresses,
            data_references: &data_references,
        };
        let pinned = interiors.find(&pointers);
        hazards::pin_ranges(&mut regions, pinned);
        for extent in &mut functions {
            extent.pin = extent.regions.iter().find_map(|&part| regions[part as usize].pin);
            extent.regions.iter().for_each(|&part| regions[part as usize].pin = extent.pin);
        }
        let probes = AddressSet::new(code.span.clone());
        binary.probes().for_each(|(address, _)| probes.insert(address));
        let Findings { branches, uses_shard_base, uses_got_offsets, .. } = found;
        let imports = |(&slot, &behaviour)| behaviour == Behaviour::SetsSegment && !code.contains(slot);
        let uses_shard_base = uses_shard_base || behaviours.iter().any(imports);
        let stubs = binary.code_sections().into_iter().filter(|section| regions::holds_stubs(section));
        let mut program = Self {
            binary,
            arch: afterlink_arch::of(binary),
            abi: abi_of(binary),
            region_starts: AddressIndex::new(regions.iter().map(|region| region.range.start).collect()),
            regions,
            functions,
            branches,
            uses_shard_base,
            uses_got_offsets,
            code,
            targets,
            data_references,
            shared_labels: None,
            probes,
            crossing_flags: CrossingFlags::default(),
            scratch_registers: Default::default(),
            crossing_registers: CrossingRegisters::default(),
            stubs: stubs.map(|section| section.range()).collect(),
            owners,
            behaviours,
        };
        if protections & protection::WRITE != 0 {
            program.shared_labels = Some(shared_labels::find(&program, &pointers, &found.word_references));
        }
        let in_code = found.code_addresses.iter().chain(&found.code_guesses).map(|it| it.target);
        let pointed_to = in_code.chain(pointers.iter().map(|it| it.target));
        program.crossing_flags = CrossingFlags::find(&program, &found.calls_before_flag_reads, pointed_to);
        program
    }

    /// All functions, by rising address.
    pub fn function_ids(&self) -> impl Iterator<Item = FunctionId> + use<> {
        (0..self.functions.len()).map(FunctionId::new)
    }

    /// The same, for work in parallel.
    pub fn par_function_ids(&self) -> impl IndexedParallelIterator<Item = FunctionId> + use<> {
        (0..self.functions.len()).into_par_iter().map(FunctionId::new)
    }

    fn region_index(&self, address: u64) -> Option<usize> {
        let index = self.region_starts.count_up_to(address).checked_sub(1)?;
        (address < self.regions[index].range.end).then_some(index)
    }

    /// The function that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<FunctionId> {
        self.region_index(address).map(|region| self.owners[region])
    }

    /// The function whose main entry is `address`.
    pub fn function_starting_at(&self, address: u64) -> Option<FunctionId> {
        self.function_at(address).filter(|&id| self.functions[id].address == address)
    }

    /// The region that holds `address`.
    pub fn region_at(&self, address: u64) -> Option<&Region> {
        self.region_index(address).map(|index| &self.regions[index])
    }

    /// What is special about the function, linker stub or slot at `callee`.
    pub fn behaviour(&self, callee: u64) -> Option<Behaviour> {
        self.behaviours.get(&callee).copied()
    }

    /// The function that a call or jump through a slot reaches for the whole run, if that is certain.
    pub fn constant_callee(&self, branch: &Instruction) -> Option<u64> {
        self.binary.constant_slot(branch.branch_slot()?).filter(|&callee| self.code.contains(callee))
    }

    /// Whether the function at `entry` reads flags that its caller has set.
    pub fn takes_flags(&self, entry: u64) -> bool {
        self.crossing_flags.read_at(entry) != 0
    }

    /// Whether the program may write a jump over the entry at `address` while it runs. Every call must then pass there.
    pub fn may_be_detoured(&self, address: u64) -> bool {
        self.targets.may_be_detoured(address)
    }

    /// Whether the file shows that the program can change its own code.
    pub fn writes_code(&self) -> bool {
        self.targets.writes_code
    }

    /// Whether `address` is in a linker stub.
    pub fn is_stub(&self, address: u64) -> bool {
        let stubs = &self.stubs;
        stubs.get(stubs.partition_point(|it| it.end <= address)).is_some_and(|it| it.start <= address)
    }

    /// Whether code or data may hold `address` as a pointer.
    pub fn may_be_pointed_to(&self, address: u64) -> bool {
        self.targets.taken.contains(address) || self.targets.guessed.contains(address)
    }

    /// Whether a static probe names the instruction at `address`.
    pub fn is_probe(&self, address: u64) -> bool {
        self.probes.contains(address)
    }

    /// Whether a word of data may lead into `range`, which holds tables of the linker's.
    pub fn points_to_tables(&self, range: Range<u64>) -> bool {
        pointers::to_anything(self.binary).any(|it| {
            range.contains(&it.target) && (it.is_certain || self.binary.unwind.is_landmark(it.target))
        })
    }

    /// Whether an instruction names an address within `range`, which holds no code.
    pub fn refers_to_data(&self, range: Range<u64>) -> bool {
        self.data_references.first_in(range).is_some()
    }
}
