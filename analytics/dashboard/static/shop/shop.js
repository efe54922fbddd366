// A shop to click around in. The tracker sees its pages and clicks by itself; `track` and `identify` add the rest.
import { draw, h } from "../static/dom.js";

const PRODUCTS = [
  { sku: "clay-mug", name: "Clay mug", price: 14, tone: "#c47f5a" },
  { sku: "copper-lamp", name: "Copper lamp", price: 89, tone: "#d9a441" },
  { sku: "wool-blanket", name: "Wool blanket", price: 65, tone: "#6f9584" },
];
const cart = [];
const productAt = (route) => PRODUCTS.find(({ sku }) => route === `#/products/${sku}`);
const total = () => cart.reduce((sum, product) => sum + product.price, 0);

function add(product) {
  cart.push(product);
  window.clickstream?.track("cart.add", { sku: product.sku, quantity: 1, price: product.price });
  render();
}

function pay() {
  window.clickstream?.identify("you", { plan: "free" });
  const products = cart.map(({ sku, name, price }) => ({ sku, name, price, quantity: 1 }));
  window.clickstream?.track("purchase", { revenue: total(), currency: "USD", items: cart.splice(0).length, products });
  location.hash = "/thank-you";
}

const picture = ({ tone }) => h("div.swatch", { style: `--tone: ${tone}` });
const priced = ({ name, price }) => [h("b", name), h("span", `$${price}`)];
const adding = (product) => h("button", { "data-track": "add-to-cart", onclick: () => add(product) }, "Add to cart");

function page(route) {
  const product = productAt(route);
  if (product) return h("div.card.sheet", picture(product), h("p", priced(product)), adding(product));
  if (route === "#/cart" && cart.length) {
    const paying = h("button", { "data-track": "pay", onclick: pay }, `Sign in and pretend to pay $${total()}`);
    return h(
      "div.card.sheet",
      cart.map((each) => h("p", priced(each))),
      paying,
    );
  }
  if (route === "#/thank-you") {
    const journey = h("a", { href: "./?view=explore&tool=journey&user=you", target: "dashboard" }, "See your journey");
    return h("div.card", h("h2", "Thank you"), h("p", "You are now signed in as “you”. ", journey, "."));
  }
  const offer = (each) =>
    h(
      "div.card",
      picture(each),
      h("a", { href: `#/products/${each.sku}`, "data-track": each.sku }, priced(each)),
      adding(each),
    );
  return h("div.products", PRODUCTS.map(offer));
}

function render() {
  const titles = { "#/cart": "Cart", "#/thank-you": "Thank you" };
  document.title = productAt(location.hash)?.name ?? titles[location.hash] ?? "The demo shop";
  const watch = (href, text) => h("a", { href, target: "dashboard" }, text);
  document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  draw(document.getElementById("page"), [
    h(
      "header.top",
      h("h1", h("a", { href: "#/", "data-track": "home" }, "The demo shop")),
      h("a.button", { href: "#/cart", "data-track": "cart" }, `Cart (${cart.length})`),
    ),
    h(
      "main",
      h(
        "aside.card",
        h(
          "p",
          "This page carries the tracker. Click around, and watch your own ",
          watch("./?site=default&period=30m", "live numbers"),
          " or ",
          watch("./?view=pipeline&simulated=hide", "events"),
          " beside it.",
        ),
      ),
      page(location.hash),
    ),
  ]);
}

addEventListener("hashchange", render);
render();
