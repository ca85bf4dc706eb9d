//! Draws speed-ups as bars.

const ROW: usize = 20;
const LEFT: f64 = 110.0;
const WIDTH: f64 = 560.0;

/// An SVG image. The names are the benchmark's own, so they need no escaping.
pub fn draw(ratios: &[(String, f64)]) -> String {
    let scale = WIDTH / ratios.iter().map(|&(_, ratio)| ratio).fold(1.0, f64::max);
    let bars = ratios.iter().enumerate().map(|(index, (name, ratio))| {
        let (top, length) = (30 + index * ROW, ratio * scale);
        let (baseline, before, after) = (top + 12, LEFT - 6.0, LEFT + length + 6.0);
        format!(
            "<text x='{before}' y='{baseline}' text-anchor='end'>{name}</text>\
             <rect x='{LEFT}' y='{top}' width='{length:.0}' height='15' fill='#2f6f9f'/>\
             <text x='{after:.0}' y='{baseline}'>{ratio:.1}x</text>\n"
        )
    });
    let (bars, height, level): (String, _, _) = (bars.collect(), 40 + ratios.len() * ROW, LEFT + scale);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='730' height='{height}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{bars}\
         <path d='M{level:.0} 24V{height}' stroke='#d9822b'/><text x='{level:.0}' y='18'>QEMU = 1x</text>\n</svg>\n"
    )
}
