#include "stacks/module_walk.h"

#include <cstring>
#include <deque>
#include <unordered_set>

namespace pynvmlx::stacks {
namespace {

constexpr char kWrapped[] = "_orig_mod";

}  // namespace

ModuleWalk::Object ModuleWalk::find_module_class() const {
  using python_host::function;
  const Object source =
      get_item_(function<Object()>("PyImport_GetModuleDict")(), "torch.nn.modules.module");
  const Object names = source ? function<Object(Object)>("PyModule_GetDict")(source) : nullptr;
  clear_error_();
  return names ? get_item_(names, "Module") : nullptr;
}

bool ModuleWalk::is_instance(Object object, Object type) const {
  if (!object || !type) return false;
  const Object own = type_of_(object);
  release_(own);
  return is_subtype_(own, type);
}

Address ModuleWalk::module_in(Address argument) const {
  auto object = reinterpret_cast<Object>(argument);
  if (is_instance(object, cell_class_)) release_(object = content_of_cell_(object));
  return is_instance(object, module_class_) ? reinterpret_cast<Address>(object) : 0;
}

ModuleWalk::Object ModuleWalk::children_of(Address module) const {
  const Object attributes = get_dict_(reinterpret_cast<Object>(module), nullptr);
  release_(attributes);  // The module keeps them.
  clear_error_();
  return attributes ? get_item_(attributes, "_modules") : nullptr;
}

Address ModuleWalk::unwrapped(Address module) const {
  const Object children = children_of(module);
  const Object wrapped = children ? get_item_(children, kWrapped) : nullptr;
  return is_instance(wrapped, module_class_) ? reinterpret_cast<Address>(wrapped) : module;
}

void ModuleWalk::visit_tree(Address root, const std::string& root_path, size_t most,
                            const Visit& visit) const {
  std::unordered_set<Address> seen{root};
  for (std::deque<std::pair<Address, std::string>> pending{{root, root_path}}; !pending.empty();
       pending.pop_front()) {
    const auto& [module, path] = pending.front();
    if (!visit(module, path)) continue;
    const Object children = children_of(module);
    Object key, child;
    for (ptrdiff_t at = 0; children && seen.size() < most && next_(children, &at, &key, &child);) {
      const char* name = as_utf8_(key);
      const auto address = reinterpret_cast<Address>(child);
      if (name && is_instance(child, module_class_) && seen.insert(address).second) {
        pending.emplace_back(address, std::strcmp(name, kWrapped) == 0 ? path : path + "." + name);
      }
    }
    clear_error_();
  }
}

bool ModuleWalk::watch(Address module, Object (*on_death)(Object, Object)) const {
  constexpr int kTakesOneObject = 8;
  static python_host::Method method{"pynvmlx_forget", on_death, kTakesOneObject};
  const auto object = reinterpret_cast<Object>(module);
  const Object address = from_pointer_(object);
  const Object callback = address ? new_function_(&method, address, nullptr) : nullptr;
  const Object reference = callback ? new_reference_(object, callback) : nullptr;
  release_(callback);
  release_(address);
  clear_error_();
  return reference;
}

}  // namespace pynvmlx::stacks
