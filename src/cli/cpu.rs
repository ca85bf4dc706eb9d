//! `-cpu`: a model, and the properties that turn its extensions on and off.

use std::ffi::OsStr;

use anyhow::{Result, bail, ensure};

use super::options::Options;
use super::syntax::{Properties, nearest, number, one_of, text};
use crate::isa::Extension::{self, *};
use crate::isa::Extensions;

const SIFIVE: Extensions = Extensions::of(&[I, M, A, C, U, Zicntr, Zicsr, Zifencei, Zihpm, Pmp]);

pub const MODELS: &[(&str, Extensions)] = &[
    ("max", Extensions::ALL.without(&[Svade])),
    ("rv64", Extensions::RV64),
    ("rv64i", Extensions::of(&[I])),
    ("sifive-e51", SIFIVE),
    ("sifive-u54", SIFIVE.with(&[F, D, S, Mmu, Sv39])),
];

/// QEMU's other switches. They can only be off.
const ABSENT: &str = "e h v debug short-isa-string sv64 rva22s64 rva22u64 rva23s64 rva23u64 \
    rvv_ma_all_1s rvv_ta_all_1s rvv_vl_half_avl smaia smcdeleg smcntrpmf smcsrind smctr smdbltrp smepmp smmpm smnpm \
    smrnmi smstateen ssaia ssccfg sscofpmf sscsrind ssctr ssdbltrp ssnpm sspm supm x-misa-w x-svukte \
    xtheadba xtheadbb xtheadbs xtheadcmo xtheadcondmov xtheadfmemidx xtheadfmv xtheadmac xtheadmemidx xtheadmempair \
    xtheadsync xventanacondops zabha zacas zama16b zbkb zbkc zbkx zce zcf zcmop zcmp zcmt zdinx zfbfmin zfh zfhmin \
    zfinx zhinx zhinxmin zicfilp zicfiss zimop zk zkn zknd zkne zknh zkr zks zksed zksh zkt ztso zvbb zvbc \
    zve32f zve32x zve64d zve64f zve64x zvfbfmin zvfbfwma zvfh zvfhmin zvkb zvkg zvkn zvknc zvkned zvkng zvknha zvknhb \
    zvks zvksc zvksed zvksg zvksh zvkt";

pub fn cpu(options: &mut Options, value: &OsStr) -> Result<()> {
    let mut list = Properties::parse(value, Some("model"));
    let names: Vec<_> = MODELS.iter().map(|&(name, _)| name).collect();
    let name = list.require("model", one_of(&names))?;
    let model = MODELS.iter().find_map(|&(known, model)| (known == name).then_some(model)).unwrap_or_default();
    let (mut on, mut off) = (Vec::new(), Vec::new());
    for &extension in Extension::ALL {
        if let Some(wanted) = switch(&mut list, extension.name())? {
            if wanted { &mut on } else { &mut off }.push(extension);
        }
    }
    for name in ABSENT.split(' ') {
        ensure!(switch(&mut list, name)? != Some(true), "'{name}' is not supported; leave it out, or use {name}=off");
    }
    take_fixed_values(&mut list)?;
    if let Some(key) = list.keys().next() {
        let switches = Extension::ALL.iter().map(|extension| extension.name()).chain(ABSENT.split(' '));
        match nearest(key, switches) {
            Some(meant) => bail!("unknown property '{key}'; did you mean {meant}?"),
            None => bail!("property '{key}' is not supported; -help lists the properties"),
        }
    }
    options.launch.config.extensions = resolve(model, &on, &off)?;
    Ok(())
}

/// QEMU once spelled some names with a capital, as in `Zicsr`, and still takes that.
fn switch(list: &mut Properties, name: &str) -> Result<Option<bool>> {
    let old = if name.starts_with('z') { list.switch(&name.replacen('z', "Z", 1))? } else { None };
    Ok(list.switch(name)?.or(old))
}

/// Properties that are accepted with the values that describe these harts.
fn take_fixed_values(list: &mut Properties) -> Result<()> {
    list.take("priv_spec", one_of(&["v1.12.0", "v1.13.0"]))?;
    for key in ["cbom_blocksize", "cbop_blocksize", "cboz_blocksize"] {
        let size = list.take(key, number)?.map_or(Extensions::CACHE_BLOCK, |size| size as u64);
        ensure!(size == Extensions::CACHE_BLOCK, "{key} can only be {}", Extensions::CACHE_BLOCK);
    }
    // Without V, these have no effect in QEMU either.
    list.take("vlen", number)?;
    list.take("elen", number)?;
    list.take("vext_spec", text).map(drop)
}

/// What is turned on brings what it needs, and what is turned off takes along the model's extensions that need it.
fn resolve(model: Extensions, on: &[Extension], off: &[Extension]) -> Result<Extensions> {
    ensure!(!off.contains(&I), "i=off is not supported; the base is always RV64I");
    let mut set = model;
    // Naming a paging mode makes it the deepest.
    if Extension::PAGING.iter().any(|mode| on.contains(mode)) {
        set = set.without(&Extension::PAGING);
    }
    // The parts of M, A and C follow them, below.
    let parts: Vec<_> = Extension::ALL.iter().copied().filter(|&part| Extensions::ALL.has_whole_of(part)).collect();
    set = set.without(&parts).without(off).with(on);
    for &wanted in on {
        set = with_needs(set, wanted, wanted, off)?;
    }
    while let Some(unmet) = set.iter().find(|extension| !extension.needs().iter().all(|&need| set.has(need))) {
        set = set.without(&[unmet]);
    }
    let implied = parts.into_iter().filter(|part| set.has_whole_of(*part) && !off.contains(part));
    Ok(set.with(&implied.collect::<Vec<_>>()))
}

/// Adds all that `extension` needs, on behalf of the property `wanted`.
fn with_needs(mut set: Extensions, extension: Extension, wanted: Extension, off: &[Extension]) -> Result<Extensions> {
    for &need in extension.needs() {
        if !set.has(need) {
            ensure!(!off.contains(&need), "{}=on needs {}, which is off", wanted.name(), need.name());
            set = set.with(&[need]);
        }
        set = with_needs(set, need, wanted, off)?;
    }
    Ok(set)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cli::tests::seeded;

    fn parse(value: &str) -> Result<Extensions> {
        let mut options = Options::default();
        cpu(&mut options, value.as_ref()).map(|()| options.launch.config.extensions)
    }

    #[test]
    fn models_and_properties() {
        let rv64 = Extensions::default();
        for (value, expected) in [
            ("rv64", rv64),
            ("rv64,v=off,h=false,Zfh=no,vlen=256,priv_spec=v1.12.0,cboz_blocksize=64", rv64),
            ("rv64,svpbmt=true,zcb,nozbc,Zifencei=off", rv64.with(&[Svpbmt, Zcb]).without(&[Zbc, Zifencei, G])),
            ("rv64,f=off", rv64.without(&[G, F, D, Zfa, Zcd])),
            ("rv64,m=off,zmmul=on", rv64.without(&[G, M])),
            ("rv64,zaamo=off", rv64.without(&[Zaamo])),
            ("rv64,c=off,zcb=on", rv64.without(&[C, Zcd]).with(&[Zcb])),
            ("rv64,mmu=off", rv64.without(&[Mmu, Sv39, Sv48, Sv57])),
            ("rv64,sv39=on", rv64.without(&[Sv48, Sv57])),
            ("rv64,sv57=off", rv64.without(&[Sv57])),
            ("rv64i,d=on,sv48=on", Extensions::of(&[I, F, D, Zicsr, S, U, Mmu, Sv39, Sv48])),
        ] {
            assert_eq!(
                parse(value).unwrap().iter().collect::<Vec<_>>(),
                expected.iter().collect::<Vec<_>>(),
                "{value}"
            );
        }
    }

    #[test]
    fn the_lines_of_zephyr_and_picolibc() {
        let zephyr = parse("rv64i,i=on,m=on,a=on,c=on,zicsr=on,zifencei=on,pmp=on,u=on").unwrap();
        assert_eq!(zephyr.isa_string(), "rv64imac_zicsr_zifencei_zmmul_zaamo_zalrsc_zca");
        assert_eq!((zephyr.letters(), zephyr.mmu_type()), (0x10_1105, "none"));
        let picolibc = "rv64,mmu=false,pmp=false,h=false,i=true,e=false,g=false,m=true,a=false,f=false,d=false,c=false,\
            s=false,u=false";
        assert_eq!(parse(picolibc).unwrap().letters(), 0x1100);
    }

    #[test]
    fn refusals_name_the_property() {
        for (value, message) in [
            ("rva23s64", "'rva23s64' is not supported; use max or rv64"),
            ("rv64,h=on", "'h' is not supported"),
            ("rv64,zbbb=off", "unknown property 'zbbb'; did you mean zbb?"),
            ("rv64,i=off", "i=off is not supported"),
            ("rv64,d=on,f=off", "d=on needs f, which is off"),
            ("rv64,sv57=on,u=off", "sv57=on needs u, which is off"),
            ("rv64,sv48=on,sv39=off", "sv48=on needs sv39, which is off"),
            ("rv64,zbb=maybe", "zbb: 'maybe' is neither on nor off"),
            ("rv64,cbom_blocksize=128", "cbom_blocksize can only be 64"),
            ("rv64,priv_spec=v1.10.0", "priv_spec: 'v1.10.0' is not supported"),
        ] {
            let error = format!("{:#}", parse(value).unwrap_err());
            assert!(error.contains(message), "{value}: {error}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_hart_is_consistent_and_as_asked(
            (_, model) in prop::sample::select(MODELS),
            mut on in prop::sample::subsequence(Extension::ALL, 0..8).prop_shuffle(),
        ) {
            let mut off = on.split_off(on.len() / 2);
            on.sort();
            off.sort();
            if let Ok(set) = resolve(model, &on, &off) {
                prop_assert!(on.iter().all(|&wanted| set.lists(wanted)) && !off.iter().any(|&other| set.lists(other)));
                prop_assert!(set.iter().flat_map(Extension::needs).all(|&need| set.has(need)));
            }
        }
    }
}
