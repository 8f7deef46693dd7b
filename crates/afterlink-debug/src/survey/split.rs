//! Finds the split unit of a skeleton, in a package or in its own `.dwo` file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use gimli::{DwarfPackage, DwoId, LittleEndian, Unit};

use crate::container::Container;
use crate::error::Result;
use crate::{Dwarf, Loss, Slice, Source, source};

pub(crate) struct SplitFiles<'a> {
    main: &'a Dwarf<'a>,
    /// Where to look for a file that is no longer where it was built.
    directory: &'a Path,
    package: Option<DwarfPackage<Slice<'a>>>,
    /// For each unit, its file once that is open.
    files: Vec<OnceLock<Option<Container>>>,
}

type Split<'a> = (Dwarf<'a>, Unit<Slice<'a>>);

impl<'a> SplitFiles<'a> {
    pub fn new(source: &'a Source, main: &'a Dwarf<'a>) -> Result<Self> {
        let package = source.package.as_ref().and_then(|(_, container)| {
            DwarfPackage::load(|section| container.slice(section, true), Slice::new(&[], LittleEndian)).ok()
        });
        let files =
            main.units().map(|header| header.map(|_| OnceLock::new())).collect::<gimli::Result<_>>()?;
        Ok(Self { main, directory: &source.directory, package, files })
    }

    /// The split unit of the unit with this `index`, if it is a skeleton.
    pub fn find(&'a self, index: usize, unit: &Unit<Slice<'a>>) -> Result<Option<Split<'a>>, Loss> {
        let Some(id) = unit.dwo_id else { return Ok(None) };
        let name = unit.dwo_name().ok().flatten().and_then(|name| self.main.attr_string(unit, name).ok());
        let [name, home] =
            [name, unit.comp_dir].map(|it| Path::new(OsStr::from_bytes(it.map_or(&[], |it| it.slice()))));
        let packaged = self.package.as_ref().and_then(|package| package.find_cu(id, self.main).ok()?);
        let dwarf = packaged.or_else(|| {
            let beside = self.directory.join(name.file_name()?);
            let mut paths = [home.join(name), self.directory.join(name), beside].into_iter();
            let file = self.files.get(index)?.get_or_init(|| paths.find_map(|path| source::open(&path).ok()));
            let mut dwarf = file.as_ref()?.dwarf(true).ok()?;
            dwarf.make_dwo(self.main);
            Some(dwarf)
        });
        let split = dwarf.and_then(|dwarf| {
            let mut split = unit_with_id(&dwarf, id)?;
            split.copy_relocated_attributes(unit);
            Some((dwarf, split))
        });
        split.map(Some).ok_or_else(|| Loss::SplitUnit(name.display().to_string()))
    }
}

fn unit_with_id<'a>(dwarf: &Dwarf<'a>, id: DwoId) -> Option<Unit<Slice<'a>>> {
    let headers = dwarf.units().map_while(Result::ok);
    let with_code = headers.filter(|header| !matches!(header.type_(), gimli::UnitType::SplitType { .. }));
    with_code.filter_map(|header| dwarf.unit(header).ok()).find(|unit| unit.dwo_id == Some(id))
}
