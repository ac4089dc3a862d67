//! Host memory that comes from the operating system and not from CUDA.

use std::io;

use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;

/// Anonymous pages, as `malloc` gives for a large request.
pub(super) struct Pages {
    map: MmapMut,
    offset: usize,
}

impl Pages {
    pub(super) fn new(bytes: usize) -> io::Result<Self> {
        Ok(Self { map: MmapMut::map_anon(bytes)?, offset: 0 })
    }

    /// Asks for transparent huge pages, where the system has them.
    pub(super) fn huge(bytes: usize) -> io::Result<Self> {
        let mut map = MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        let offset = map.as_ptr().align_offset(HUGE_PAGE);
        // A refusal shows in `are_huge`.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        map[offset..offset + bytes].iter_mut().step_by(HUGE_PAGE).for_each(|byte| *byte = 1);
        Ok(Self { map, offset })
    }

    pub(super) fn start(&mut self) -> u64 {
        self.map[self.offset..].as_mut_ptr() as u64
    }

    /// Whether at least nine tenths are huge pages.
    pub(super) fn are_huge(&self) -> bool {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap_or_default();
        let huge = huge_bytes(&maps, self.map[self.offset..].as_ptr().addr());
        huge.is_some_and(|huge| huge > self.map.len().saturating_sub(HUGE_PAGE) / 10 * 9)
    }
}

/// The huge-page bytes of the mapping around `address`, from the text of `smaps`.
fn huge_bytes(maps: &str, address: usize) -> Option<usize> {
    let holds_address = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
        Some((start?..end?).contains(&address))
    };
    let mut mapping = maps.lines().skip_while(|line| holds_address(line) != Some(true));
    let size = mapping.find_map(|line| line.strip_prefix("AnonHugePages:"))?;
    Some(size.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    #[test]
    fn huge_pages_are_read_from_the_right_mapping() {
        let maps = "1000-2000 rw-p\nAnonHugePages: 0 kB\n2000-9000 rw-p\nAnonHugePages:  4 kB\n";
        assert_eq!(super::huge_bytes(maps, 0x1800), Some(0));
        assert_eq!(super::huge_bytes(maps, 0x2000), Some(4096));
        assert_eq!(super::huge_bytes(maps, 0x9000), None);
    }
}
