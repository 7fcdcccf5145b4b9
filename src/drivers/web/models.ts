/** Screens are in CSS pixels. A web device borrows a model's screen and user agent; it is still Chromium. */
export type WebModel = {
  name: string;
  width: number;
  height: number;
  pixelRatio: number;
  touch: boolean;
  userAgent: (browserMajor: string) => string;
};

type Screen = [width: number, height: number, pixelRatio: number];

function model(name: string, [width, height, pixelRatio]: Screen, userAgent: WebModel["userAgent"]): WebModel {
  return { name, width, height, pixelRatio, touch: true, userAgent };
}

function chrome(system: string, form: "Mobile " | ""): WebModel["userAgent"] {
  return (major) =>
    `Mozilla/5.0 (${system}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/${major}.0.0.0 ${form}Safari/537.36`;
}

function android(name: string, screen: Screen, release: number, product: string = name): WebModel {
  return model(name, screen, chrome(`Linux; Android ${release}; ${product}`, screen[0] < 600 ? "Mobile " : ""));
}

function apple(name: string, screen: Screen): WebModel {
  const system = name.startsWith("iPad") ? "iPad; CPU OS" : "iPhone; CPU iPhone OS";
  const engine = "AppleWebKit/605.1.15 (KHTML, like Gecko) Version/26.0 Mobile/15E148 Safari/604.1";
  return model(name, screen, () => `Mozilla/5.0 (${system} 18_6 like Mac OS X) ${engine}`);
}

const DESKTOP_SYSTEM = process.platform === "darwin" ? "Macintosh; Intel Mac OS X 10_15_7" : "X11; Linux x86_64";

export const DESKTOP: WebModel = { ...model("Desktop", [1440, 900, 1], chrome(DESKTOP_SYSTEM, "")), touch: false };

export const WEB_MODELS: readonly WebModel[] = [
  DESKTOP,
  android("Pixel 7", [412, 915, 2.625], 14),
  android("Pixel 8", [412, 915, 2.625], 14),
  android("Pixel 8 Pro", [448, 998, 3], 14),
  android("Pixel 9", [412, 924, 2.625], 15),
  android("Pixel 9 Pro", [427, 952, 3], 15),
  android("Pixel 9 Pro XL", [448, 998, 3], 15),
  android("Pixel 10", [412, 924, 2.625], 16),
  android("Pixel Tablet", [800, 1280, 2], 15),
  android("Galaxy S24", [360, 780, 3], 14, "SM-S921B"),
  android("Galaxy S25", [360, 780, 3], 15, "SM-S931B"),
  apple("iPhone SE (3rd generation)", [375, 667, 2]),
  apple("iPhone 15", [393, 852, 3]),
  apple("iPhone 16", [393, 852, 3]),
  apple("iPhone 16 Pro", [402, 874, 3]),
  apple("iPhone 16 Pro Max", [440, 956, 3]),
  apple("iPhone 17", [402, 874, 3]),
  apple("iPhone 17 Pro", [402, 874, 3]),
  apple("iPhone 17 Pro Max", [440, 956, 3]),
  apple("iPhone Air", [420, 912, 3]),
  apple("iPad (A16)", [820, 1180, 2]),
  apple("iPad mini", [744, 1133, 2]),
  apple("iPad Air 11-inch", [820, 1180, 2]),
  apple("iPad Pro 11-inch", [834, 1210, 2]),
  apple("iPad Pro 13-inch", [1032, 1376, 2]),
];

export function modelIdOf({ name }: WebModel): string {
  return name.toLowerCase().replace(/[()]/g, "").replaceAll(" ", "-");
}
