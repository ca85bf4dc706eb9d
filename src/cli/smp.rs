//! `-smp`: the number of harts, given outright or as a topology. As in QEMU, the guest sees only the number.

use anyhow::{Result, ensure};

use super::options::Options;
use super::syntax::{Properties, number};

/// Several `-smp` flags add up to one.
#[derive(Default)]
pub struct Topology {
    cpus: Option<usize>,
    max_cpus: Option<usize>,
    levels: [Option<usize>; 3],
}

pub fn smp(options: &mut Options, list: &mut Properties) -> Result<()> {
    let Topology { cpus, max_cpus, levels: [sockets, cores, threads] } = &mut options.topology;
    for (key, count) in
        [("cpus", cpus), ("maxcpus", max_cpus), ("sockets", sockets), ("cores", cores), ("threads", threads)]
    {
        *count = list.take(key, number)?.or(*count);
        ensure!(*count != Some(0), "{key}=0: the machine takes 1 to 64 harts");
    }
    for key in ["drawers", "books", "dies", "clusters", "modules"] {
        ensure!(
            list.take(key, number)?.is_none_or(|count| count == 1),
            "the board has no {key}; use sockets and cores"
        );
    }
    Ok(())
}

impl Topology {
    pub fn harts(&self) -> Result<usize> {
        let product = self.levels.iter().flatten().fold(1, |product: usize, &count| product.saturating_mul(count));
        let most = self.max_cpus.or(self.cpus).unwrap_or(product);
        let fits = if self.levels.contains(&None) { most.is_multiple_of(product) } else { most == product };
        ensure!(fits, "-smp: sockets, cores and threads multiply to {product}, which does not make {most} harts");
        let harts = self.cpus.unwrap_or(most);
        ensure!(harts <= most, "-smp: maxcpus={most} is less than cpus={harts}");
        Ok(harts)
    }
}
