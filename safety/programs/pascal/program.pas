{$mode objfpc}{$H+}
uses SysUtils;

var
  Cleanups, Total, I: Integer;

function Parse(const Text: string; Depth: Integer): Integer;
begin
  try
    if Depth = 0 then Result := StrToInt(Text) else Result := Parse(Text, Depth - 1) + 1;
  finally
    Inc(Cleanups);
  end;
end;

function Attempt(const Text: string; Divisor: Integer): Integer;
begin
  try
    Result := Parse(Text, 3) div Divisor;
  except
    on EConvertError do Result := -1;
    on EDivByZero do Result := -2;
  end;
end;

begin
  for I := 1 to 2000 do Inc(Total, Attempt(IntToStr(I), 1));
  WriteLn(Total);
  Flush(Output);
  case ParamStr(1) of
    'errors': WriteLn(Attempt('x', 1), ' ', Cleanups);
    'overflow': WriteLn(Parse('1', MaxInt));
    'signal': WriteLn(Attempt('1', 0));
    'crash': WriteLn(Parse('x', 3));
  end;
end.
