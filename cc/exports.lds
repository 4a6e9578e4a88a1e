{
  global: Tfo*;
  local: *;
};
