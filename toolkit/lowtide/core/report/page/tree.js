
// Trees that can be folded and searched

for (const tree of document.querySelectorAll(".tree")) {
  const branches = [...tree.querySelectorAll("details")];
  const wasOpen = branches.map((branch) => branch.open);
  const labels = [...tree.querySelectorAll("summary, p")];
  const texts = labels.map((label) => label.textContent.toLowerCase());
  const rowOf = (label) => (label.tagName === "SUMMARY" ? label.parentNode : label);

  for (const button of tree.querySelectorAll("button")) {
    button.onclick = () => branches.forEach((branch) => (branch.open = button.value === "open"));
  }

  tree.querySelector("input").oninput = (event) => {
    const words = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isFound = texts.map((text) => words.length > 0 && words.every((word) => text.includes(word)));
    branches.forEach((branch, i) => (branch.open = !words.length && wasOpen[i]));
    labels.forEach((label, i) => {
      label.classList.toggle("found", isFound[i]);
      rowOf(label).hidden = words.length > 0;
    });
    const found = labels.filter((_, i) => isFound[i]).map(rowOf);
    for (const row of found) {
      // All that is below a match stays there, folded.
      if (row.hidden) row.querySelectorAll("[hidden]").forEach((below) => (below.hidden = false));
      row.hidden = false;
      for (let above = row.parentNode; above !== tree && !above.open; above = above.parentNode) {
        Object.assign(above, { hidden: false, open: true });
      }
    }
    tree.querySelector("[role=status]").textContent = words.length ? `${found.length} found` : "";
  };
}
